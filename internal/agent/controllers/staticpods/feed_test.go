package staticpods

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestFeedBlocksARequestUntilTheListChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFeed("token")
		connect := func() context.Context {
			return context.WithValue(t.Context(), lastSent{}, new(atomic.Pointer[listVersion]))
		}
		expect := func(connection context.Context, list string, after time.Duration) {
			t.Helper()
			request, answer, began := httptest.NewRequestWithContext(connection, http.MethodGet, "/", nil), httptest.NewRecorder(), time.Now()
			request.Header.Set("Authorization", "Bearer token")
			f.ServeHTTP(answer, request)
			body, _ := io.ReadAll(answer.Body)
			assert.Equal(t, list, string(body))
			assert.Equal(t, after, time.Since(began), "on the test's own clock")
		}

		kubelet := connect()
		f.publish([]byte("first"))
		expect(kubelet, "first", 0)

		time.AfterFunc(time.Second, func() { f.publish([]byte("first")) })
		expect(kubelet, "first", longPollLimit)
		expect(connect(), "first", 0)

		time.AfterFunc(time.Second, func() { f.publish([]byte("second")) })
		time.AfterFunc(time.Second+time.Millisecond, func() { f.publish([]byte("second, and more")) })
		expect(kubelet, "second, and more", time.Second+batchDelay)

		f.publish([]byte("third"))
		expect(kubelet, "third", batchDelay)
	})
}
