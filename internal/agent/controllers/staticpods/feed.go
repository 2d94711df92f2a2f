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
	// holdLimit is well within the ten seconds after which the kubelet gives up.
	holdLimit = 5 * time.Second
	// gatherTime lets pods that change together arrive together. The kubelet pauses between two requests.
	gatherTime      = 15 * time.Millisecond
	shutdownTimeout = 2 * time.Second
)

// feed hands out the list. The kubelet can only poll, so a connection that has had
// the current answer is held until there is another: news arrives at once, and an
// idle node makes a request every few seconds.
type feed struct {
	token   string
	hold    time.Duration
	current atomic.Pointer[edition]
	// fetched is the last complete list that the kubelet was sent, on any connection.
	fetched atomic.Pointer[edition]
}

type edition struct {
	// list is nil until it is complete.
	list     []byte
	outdated chan struct{}
}

// lastSent is the key of a connection's *atomic.Pointer[edition].
type lastSent struct{}

func newFeed(token string) *feed {
	f := &feed{token: token, hold: holdLimit}
	f.current.Store(&edition{outdated: make(chan struct{})})
	return f
}

// publish is never called twice at once.
func (f *feed) publish(list []byte) {
	if !bytes.Equal(f.current.Load().list, list) {
		close(f.current.Swap(&edition{list: list, outdated: make(chan struct{})}).outdated)
	}
}

// delivered reports whether the kubelet has been sent the current list.
func (f *feed) delivered() bool { return f.fetched.Load() == f.current.Load() }

func (f *feed) serve(ctx context.Context, listener net.Listener) error {
	web := &http.Server{
		Handler: f, ReadHeaderTimeout: 5 * time.Second, WriteTimeout: 2 * f.hold, IdleTimeout: time.Minute,
		ConnContext: func(context.Context, net.Conn) context.Context {
			return context.WithValue(ctx, lastSent{}, new(atomic.Pointer[edition]))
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
	sent := r.Context().Value(lastSent{}).(*atomic.Pointer[edition])
	if last := sent.Load(); last != nil {
		select {
		case <-last.outdated:
			time.Sleep(gatherTime)
		case <-r.Context().Done():
		case <-time.After(f.hold):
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
