//go:build linux

package kubeprism

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// server answers each line with its own address.
type server struct {
	net.Listener
	mu      sync.Mutex
	sockets []syscall.Conn
}

func listen(t *testing.T, address string) net.Listener {
	config := net.ListenConfig{}
	config.SetMultipathTCP(false)
	listener, err := config.Listen(t.Context(), "tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func startServer(t *testing.T, address string) *server {
	s := &server{Listener: listen(t, address)}
	s.sockets = append(s.sockets, s.Listener.(syscall.Conn))
	go func() {
		for conn, err := s.Accept(); err == nil; conn, err = s.Accept() {
			context.AfterFunc(t.Context(), func() { _ = conn.Close() })
			s.mu.Lock()
			s.sockets = append(s.sockets, conn.(syscall.Conn))
			s.mu.Unlock()
			go func() {
				for lines := bufio.NewScanner(conn); lines.Scan(); {
					_, _ = fmt.Fprintln(conn, s.address())
				}
			}()
		}
	}()
	return s
}

func (s *server) address() string { return s.Addr().String() }

// dropAllPackets makes the kernel drop every packet for the server, as after a power cut.
func (s *server) dropAllPackets(t *testing.T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, socket := range s.sockets {
		raw, err := socket.SyscallConn()
		require.NoError(t, err)
		require.NoError(t, raw.Control(func(fd uintptr) {
			dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
			assert.NoError(t, unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll))
		}))
	}
}

// startPool returns a pool of ready upstreams, local, direct and indirect in this order, and a way to connect through it.
func startPool(t *testing.T, addresses ...string) (*pool, func() net.Conn) {
	p := &pool{}
	for i, address := range addresses {
		p.upstreams = append(p.upstreams, upstream{Upstream: Upstream{Address: address, Route: Route(i)}, ready: true})
	}
	listener := listen(t, "127.0.0.1:0")
	go p.serve(t.Context(), listener)
	return p, func() net.Conn {
		conn, err := net.Dial("tcp", listener.Addr().String())
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
}

// ask sends a line and reads the answer. Its deadline is shorter than deadAfter, so
// any error but a timeout means that KubePrism closed the connection.
func ask(conn net.Conn) (answer string, err error) {
	_ = conn.SetDeadline(time.Now().Add(deadAfter - time.Second))
	if _, err = fmt.Fprintln(conn); err == nil {
		_, err = fmt.Fscanln(conn, &answer)
	}
	return answer, err
}

func expectAnswer(t *testing.T, conn net.Conn, from *server) {
	t.Helper()
	answer, err := ask(conn)
	require.NoError(t, err)
	require.Equal(t, from.address(), answer)
}

func TestPrefersReadyAndThenTheShortestRoute(t *testing.T) {
	local, remote, shared := startServer(t, "127.0.0.1:0"), startServer(t, "127.0.0.1:0"), startServer(t, "127.0.0.1:0")
	p, connect := startPool(t, local.address(), remote.address(), shared.address())
	expectAnswer(t, connect(), local)
	p.mark(local.address(), false)
	expectAnswer(t, connect(), remote)
	require.NoError(t, remote.Close())
	expectAnswer(t, connect(), shared)
	require.NoError(t, shared.Close())
	expectAnswer(t, connect(), local)
}

func TestAConnectionWaitsUntilAServerAccepts(t *testing.T) {
	gone := startServer(t, "127.0.0.1:0")
	require.NoError(t, gone.Close())
	_, connect := startPool(t, gone.address())
	conn := connect()
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(4*redialInterval)))
	_, err := conn.Read(make([]byte, 1))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	expectAnswer(t, conn, startServer(t, gone.address()))
}

func TestRejectsWithAnErrorThatClientsDoNotRetry(t *testing.T) {
	p, connect := startPool(t)
	p.refuse.Store(true)
	err := tls.Client(connect(), &tls.Config{ServerName: "localhost"}).HandshakeContext(t.Context())
	require.ErrorContains(t, err, "remote error")
	assert.False(t, utilnet.IsProbableEOF(err) || utilnet.IsConnectionReset(err))
}

func TestEvictsAnUnreachableHost(t *testing.T) {
	first, second := startServer(t, "127.0.0.1:0"), startServer(t, "127.0.0.1:0")
	_, connect := startPool(t, first.address(), second.address())
	conn := connect()
	expectAnswer(t, conn, first)

	first.dropAllPackets(t)
	expectAnswer(t, connect(), second)
	_, err := ask(conn)
	require.Error(t, err)
	assert.NotErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestKeepsConnectionsThatHaveNoReasonToMove(t *testing.T) {
	first, second := startServer(t, "127.0.0.1:0"), startServer(t, "127.0.0.1:0")
	p, connect := startPool(t, first.address(), second.address())
	conn := connect()
	expectAnswer(t, conn, first)

	p.evictIfUnreachable(t.Context(), first.address())
	p.evict(second.address())
	p.mark(second.address(), false)
	p.evict(first.address())
	expectAnswer(t, conn, first)
}

func TestEvictsAServerThatStaysUnready(t *testing.T) {
	t.Parallel()
	first, second := startServer(t, "127.0.0.1:0"), startServer(t, "127.0.0.1:0")
	p, connect := startPool(t, first.address(), second.address())
	conn := connect()
	expectAnswer(t, conn, first)

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var checks int
	p.check(ctx, first.address(), func(context.Context) error {
		if checks++; checks <= failedChecks {
			expectAnswer(t, conn, first)
		} else {
			cancel()
		}
		return errors.New("not ready")
	})
	_, err := ask(conn)
	require.Error(t, err)
	expectAnswer(t, connect(), second)
}
