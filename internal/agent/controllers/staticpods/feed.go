package staticpods

import (
	"bytes"
	"context"
	"crypto/subtle"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

const (
	// longPollLimit is well within the kubelet's request timeout of ten seconds.
	longPollLimit = 5 * time.Second
	// batchDelay lets pods that change together go out in one response, because the kubelet pauses
	// between requests.
	batchDelay      = 15 * time.Millisecond
	shutdownTimeout = 2 * time.Second
)

// feed serves the list of pods by long polling: a request on a connection that already has the
// current list blocks until the list changes. The kubelet can only poll, and this way it learns of
// a change at once while an idle node makes one request every few seconds.
type feed struct {
	token    string
	longPoll time.Duration
	current  atomic.Pointer[listVersion]
	// fetched is the last complete list that the kubelet was sent, on any connection.
	fetched atomic.Pointer[listVersion]
}

type listVersion struct {
	// list is nil until all pods are decided.
	list     []byte
	outdated chan struct{}
}

// lastSent is the context key of a connection's *atomic.Pointer[listVersion].
type lastSent struct{}

func newFeed(token string) *feed {
	f := &feed{token: token, longPoll: longPollLimit}
	f.current.Store(&listVersion{outdated: make(chan struct{})})
	return f
}

// publish replaces the list. It must not be called concurrently.
func (f *feed) publish(list []byte) {
	if !bytes.Equal(f.current.Load().list, list) {
		close(f.current.Swap(&listVersion{list: list, outdated: make(chan struct{})}).outdated)
	}
}

// delivered reports whether the kubelet has been sent the current list.
func (f *feed) delivered() bool { return f.fetched.Load() == f.current.Load() }

func (f *feed) serve(ctx context.Context, listener net.Listener) error {
	web := &http.Server{
		Handler: f, ReadHeaderTimeout: 5 * time.Second, WriteTimeout: 2 * f.longPoll, IdleTimeout: time.Minute,
		ConnContext: func(context.Context, net.Conn) context.Context {
			return context.WithValue(ctx, lastSent{}, new(atomic.Pointer[listVersion]))
		},
	}
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()

	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
		defer cancel()
		err := errors.Join(web.Shutdown(ctx), web.Close())
		<-failed
		return err
	}
}

func (f *feed) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+f.token)) != 1 {
		http.Error(w, "this list is for the kubelet", http.StatusUnauthorized)
		return
	}
	sent := r.Context().Value(lastSent{}).(*atomic.Pointer[listVersion])
	if last := sent.Load(); last != nil {
		select {
		case <-last.outdated:
			time.Sleep(batchDelay)
		case <-r.Context().Done():
		case <-time.After(f.longPoll):
		}
	}
	current := f.current.Load()
	sent.Store(current)
	if current.list == nil {
		http.Error(w, "the list of static pods is not complete yet", http.StatusInternalServerError)
		return
	}
	f.fetched.Store(current)
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(current.list) // A kubelet that has hung up asks again.
}
