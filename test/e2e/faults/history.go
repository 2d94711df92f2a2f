package faults

import (
	"errors"
	"fmt"
)

// Write is one attempt to create a key that no other attempt uses.
type Write struct {
	Key, Value string
	// Revision is from the acknowledgement. With none it is zero, and the write may
	// or may not have happened.
	Revision int64
}

// History has each client's writes, in the order in which it made them.
type History map[string][]Write

// Acknowledged counts the writes that must not be lost.
func Acknowledged(writes []Write) (count int) {
	for _, write := range writes {
		if write.Revision != 0 {
			count++
		}
	}
	return count
}

// Check compares the writes that a server has stored with the history, and returns every violation.
// Each client must have had at least leastEach writes acknowledged.
func (h History) Check(stored []Write, leastEach int) error {
	var problems []error
	report := func(format string, args ...any) { problems = append(problems, fmt.Errorf(format, args...)) }
	if len(h) == 0 {
		report("too little traffic: there was no client")
	}
	unexplained := map[string]Write{}
	for _, write := range stored {
		unexplained[write.Key] = write
	}

	revisions := map[int64]string{}
	for client, writes := range h {
		if count := Acknowledged(writes); count < leastEach {
			report("too little traffic: client %s had %d writes acknowledged, and needs %d", client, count, leastEach)
		}
		var last int64
		for _, write := range writes {
			found, exists := unexplained[write.Key]
			delete(unexplained, write.Key)
			switch {
			case exists && found.Value != write.Value:
				report("%s has another value than was written", write.Key)
			case write.Revision == 0:
			case !exists:
				report("%s was acknowledged at revision %d, and is lost", write.Key, write.Revision)
			case found.Revision != write.Revision:
				report("%s was acknowledged at revision %d, and is stored at %d", write.Key, write.Revision, found.Revision)
			case write.Revision <= last:
				report("%s has revision %d, after its client had seen %d", write.Key, write.Revision, last)
			case revisions[write.Revision] != "":
				report("%s shares revision %d with %s", write.Key, write.Revision, revisions[write.Revision])
			default:
				last, revisions[write.Revision] = write.Revision, write.Key
			}
		}
	}
	for key := range unexplained {
		report("%s was never written", key)
	}
	return errors.Join(problems...)
}
