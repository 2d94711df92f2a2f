package logfile

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func write(t *testing.T, path, text string) {
	file, err := Append(path)
	require.NoError(t, err)
	_, err = file.WriteString(text)
	require.NoError(t, err)
	require.NoError(t, file.Close())
}

func TestTail(t *testing.T) {
	long := strings.Repeat("x", 2*ChunkSize) + "\n"
	for i, c := range []struct {
		previous, current string
		tail              int
		want              string
	}{
		{"a\nb\n", "c\nd\n", -1, "a\nb\nc\nd\n"},
		{"a\nb\n", "c\nd\n", 0, ""},
		{"a\nb\n", "c\nd\n", 1, "d\n"},
		{"a\nb\n", "c\nd\n", 2, "c\nd\n"},
		{"a\nb\n", "c\nd\n", 3, "b\nc\nd\n"},
		{"a\nb\n", "c\nd\n", 9, "a\nb\nc\nd\n"},
		{"a\nb\n", "", 1, "b\n"},
		{"", "c\nunfinished", 1, "unfinished"},
		{"", "\n\n\n", 2, "\n\n"},
		{"", "c\n" + long + "d\n", 2, long + "d\n"},
	} {
		path := t.TempDir() + "/log"
		write(t, previous(path), c.previous)
		write(t, path, c.current)
		var text strings.Builder
		require.NoError(t, Read(t.Context(), path, c.tail, false, &text))
		assert.True(t, c.want == text.String(), "case %d gives %.40q", i, text.String())
	}
	assert.ErrorIs(t, Read(t.Context(), t.TempDir()+"/missing", -1, false, io.Discard), fs.ErrNotExist)
}

func TestTrimKeepsTheEndAndTheWriter(t *testing.T) {
	path := t.TempDir() + "/log"
	require.NoError(t, Trim(path))
	service, err := Append(path)
	require.NoError(t, err)
	defer service.Close()

	for _, text := range []string{"first\n", strings.Repeat("filler\n", MaxSize/6) + "before\n", "after\n"} {
		_, err = service.WriteString(text)
		require.NoError(t, err)
		require.NoError(t, Trim(path))
	}
	for file, want := range map[string]int64{path: int64(len("after\n")), previous(path): MaxSize} {
		info, err := os.Stat(file)
		require.NoError(t, err)
		assert.Equal(t, want, info.Size())
	}
	assert.Equal(t, []string{"before", "after"}, LastLines(path, 2))
}

func TestFollowCrossesTrimsAndRotations(t *testing.T) {
	path := t.TempDir() + "/log"
	write(t, path, "the first line\n")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	r, w := io.Pipe()
	go func() { w.CloseWithError(Read(ctx, path, -1, true, w)) }()
	lines := bufio.NewScanner(r)
	expect := func(want string) {
		t.Helper()
		require.True(t, lines.Scan(), lines.Err())
		require.Equal(t, want, lines.Text())
	}

	expect("the first line")
	write(t, path, "appended\n")
	expect("appended")

	require.NoError(t, os.Truncate(path, 0))
	write(t, path, "trimmed\n")
	expect("trimmed")

	// The kubelet rotates a container's log by renaming it.
	require.NoError(t, os.Rename(path, path+".old"))
	write(t, path+".old", "late\n")
	write(t, path, "rotated\n")
	expect("late")
	expect("rotated")

	cancel()
	assert.False(t, lines.Scan())
	assert.NoError(t, lines.Err())
}

func TestCause(t *testing.T) {
	for want, log := range map[string]string{
		"its log is empty":                    "",
		"the last words":                      "starting\nthe last words\n",
		"Error: unknown flag: --x":            "2030-01-01T00:00:00Z stderr F Error: unknown flag: --x\n" + strings.Repeat("2030-01-01T00:00:00Z stderr F usage\n", 300),
		"Error: 2 faults: a b":                "Error: 2 faults:\n  a\n  b\n\nUsage:\n",
		`E0101 "command failed" err=< a b >`:  "E0101 \"command failed\" err=<\n\ta\n\tb\n >\nI0101 bye\n",
		"panic: second":                       "panic: first\npanic: second\n\tmain.go:1\n",
		"fatal error: a race":                 "fatal error: a race\n" + strings.Repeat("\ngoroutine 7 [IO wait]:\nmain.main()\n\tmain.go:1\n", causeLines),
		"this run's last words":               "panic: an earlier run\n" + strings.Repeat("this run's last words\n", causeLines),
		`{"level":"fatal"}`:                   "{\"level\":\"fatal\"}\nbye\n",
		fmt.Sprintf("%0*d", causeLength-1, 0): fmt.Sprintf("%0*dé\n", causeLength-1, 0),
	} {
		path := t.TempDir() + "/log"
		write(t, path, log)
		assert.Equal(t, want, Cause(path, 0))
	}
}

func TestAnEarlierRunIsNeverQuoted(t *testing.T) {
	const earlier = "Error: an earlier run\n"
	path := t.TempDir() + "/log"
	write(t, path, earlier+"I0101 starting\n")
	assert.Equal(t, "I0101 starting", Cause(path, int64(len(earlier))))
	assert.Empty(t, LastError(path, int64(len(earlier))))

	path += "2"
	write(t, path, earlier+"E0101 first\nE0101 second\nI0101 going on\n")
	assert.Equal(t, "E0101 second", LastError(path, int64(len(earlier))))
	assert.Equal(t, "E0101 second", LastError(path, 1<<20), "after the log was trimmed")
}
