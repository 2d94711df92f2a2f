// Package logship sends the services' logs to the config's logging destinations, in Talos's JSON
// lines format.
//
// It tails the log files, so a destination that is slow or down blocks no service. Lines written
// before it connects, or while the destination is down, are not sent.
package logship

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/logfile"
	"github.com/tholepin/thole/internal/resources"
)

const (
	sendTimeout = 10 * time.Second
	// maxLine leaves room for the tags in one UDP datagram; a longer line is sent in parts.
	maxLine = 8 << 10
)

// Controller ships the log files. logs maps each service to the path of its file.
func Controller(logs map[string]string) reconcile.Controller {
	return reconcile.Controller{
		Name:   "log-destinations",
		Inputs: []resources.Ref{resources.Model},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			model := resources.Model.Get(p)
			if model == nil {
				return nil
			}
			for i, sink := range model.LogSinks {
				_, err := p.Go(reconcile.Task{
					Name: strconv.Itoa(i), Key: sink, Retry: reconcile.Backoff{First: time.Second, Longest: 30 * time.Second},
					Work: func(ctx context.Context, working func()) error { return ship(ctx, sink, logs, working) },
				})
				if err != nil {
					p.Unfinished(fmt.Errorf("send logs to %s://%s: %w", sink.Network, sink.Address, err))
				}
			}
			return nil
		},
	}
}

func ship(ctx context.Context, sink config.LogSink, logs map[string]string, connected func()) error {
	conn, err := (&net.Dialer{Timeout: sendTimeout}).DialContext(ctx, sink.Network, sink.Address)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	connected()

	for service, path := range logs {
		lines, feed := io.Pipe()
		group.Go(reconcile.Recovering(func() error {
			// Create the file, since a service that has not run yet has none.
			file, err := logfile.Append(path)
			if err == nil {
				_ = file.Close()
				err = logfile.Read(ctx, path, 0, true, feed)
			}
			return feed.CloseWithError(err)
		}))
		group.Go(reconcile.Recovering(func() error {
			defer lines.Close()
			return send(conn, bufio.NewReaderSize(lines, maxLine), service, sink)
		}))
	}
	return group.Wait()
}

func send(conn net.Conn, lines *bufio.Reader, service string, sink config.LogSink) error {
	for {
		line, _, err := lines.ReadLine()
		if err != nil {
			return err
		}
		_ = conn.SetWriteDeadline(time.Now().Add(sendTimeout)) // A closed connection fails the write too.
		// Ignore UDP errors: they report a missing listener late, and logging one would produce
		// another line to send.
		if _, err := conn.Write(encode(line, service, sink.Tags, time.Now())); err != nil && sink.Network != "udp" {
			return err
		}
	}
}

// encode wraps a log line in Talos's JSON format. A line that is already JSON keeps its fields.
func encode(line []byte, service string, tags map[string]string, now time.Time) []byte {
	var fields map[string]any
	if json.Unmarshal(line, &fields) != nil || fields["msg"] == nil {
		fields = map[string]any{"msg": string(line)}
	}
	level, _ := fields["level"].(string)
	if level == "" {
		level = "info"
	}
	for name, value := range tags {
		fields[name] = value
	}
	fields["talos-service"], fields["talos-level"], fields["talos-time"] = service, level, now.UTC().Format(time.RFC3339Nano)
	text, _ := json.Marshal(fields) // Strings and decoded JSON always encode.
	return append(text, '\n')
}
