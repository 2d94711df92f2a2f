package staticpods

import (
	"maps"
	"slices"

	"go.uber.org/zap"
)

// journal holds the version of each pod that the kubelet has been given.
type journal map[string]string

// log says what has changed since the last call.
func (j *journal) log(log *zap.Logger, versions map[string]string) {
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
