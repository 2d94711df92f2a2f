package faults

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCheck(t *testing.T) {
	first, second, unanswered := Write{"a-1", "x", 5}, Write{"a-2", "y", 7}, Write{"a-3", "z", 0}
	for name, test := range map[string]struct {
		history History
		stored  []Write
		problem string
	}{
		"an unanswered write may be missing": {History{"a": {first, second, unanswered}}, []Write{first, second}, ""},
		"an unanswered write may be there":   {History{"a": {first, second, unanswered}}, []Write{first, second, {"a-3", "z", 9}}, ""},
		"a lost write":                       {History{"a": {first, second}}, []Write{first}, "a-2 was acknowledged at revision 7, and is lost"},
		"a changed value":                    {History{"a": {first, second}}, []Write{first, {"a-2", "?", 7}}, "a-2 has another value"},
		"a write made again":                 {History{"a": {first, second}}, []Write{first, {"a-2", "y", 8}}, "is stored at 8"},
		"a write from nowhere":               {History{"a": {first, second}}, []Write{first, second, {"b-1", "x", 9}}, "b-1 was never written"},
		"time going back":                    {History{"a": {second, first}}, []Write{first, second}, "after its client had seen 7"},
		"two clusters": {
			History{"a": {first, second}, "b": {{"b-1", "x", 5}, {"b-2", "x", 9}}},
			[]Write{first, second, {"b-1", "x", 5}, {"b-2", "x", 9}}, "shares revision 5",
		},
		"too few writes": {History{"a": {first, unanswered}}, []Write{first}, "too little traffic"},
		"no clients":     {History{}, nil, "too little traffic"},
	} {
		t.Run(name, func(t *testing.T) {
			if err := test.history.Check(test.stored, 2); test.problem == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, test.problem)
			}
		})
	}
}

func TestSchedule(t *testing.T) {
	assert.Len(t, Schedule(1, 100, 3), 100)
	assert.Equal(t, Schedule(1, 100, 3), Schedule(1, 100, 3))
	assert.NotEqual(t, Schedule(1, 100, 3), Schedule(2, 100, 3))

	var kinds []Kind
	for _, fault := range Schedule(3, len(Kinds), 3) {
		kinds = append(kinds, fault.Kind)
	}
	assert.ElementsMatch(t, Kinds, kinds)
}
