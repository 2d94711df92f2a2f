package staticpods

import (
	"maps"
	"slices"

	"go.uber.org/zap"
)

// versionLog has the version of each pod that the kubelet has been given.
type versionLog map[string]string

// log logs the pods that were added, changed or removed since the last call.
func (j *versionLog) log(log *zap.Logger, versions map[string]string) {
	for _, id := range slices.Sorted(maps.Keys(versions)) {
		if old, known := (*j)[id]; !known {
			log.Info("new static pod", zap.String("id", id), zap.String("version", versions[id]))
		} else if old != versions[id] {
			log.Info("updated static pod", zap.String("id", id), zap.String("version", versions[id]), zap.String("previous", old))
		}
	}
	for _, id := range slices.Sorted(maps.Keys(*j)) {
		if _, kept := versions[id]; !kept {
			log.Info("removed static pod", zap.String("id", id), zap.String("version", (*j)[id]))
		}
	}
	*j = versions
}
