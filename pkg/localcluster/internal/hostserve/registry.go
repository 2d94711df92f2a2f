//go:build linux

package hostserve

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/registry"

	"github.com/tholepin/thole/internal/host/files"
)

const maxManifestSize = 4 << 20

// change is a request that has stored or deleted a manifest. The library keeps blobs on disk but
// manifests in memory, so these are kept, and repeated at the next start.
type change struct {
	Method, Path, ContentType string
	Body                      []byte
}

type persistentRegistry struct {
	library http.Handler
	dir     string

	mu    sync.Mutex
	count int
}

func newRegistry(dir string) (*http.Server, error) {
	blobs, changes := filepath.Join(dir, "blobs"), filepath.Join(dir, "manifests")
	if err := errors.Join(os.MkdirAll(blobs, 0o700), os.MkdirAll(changes, 0o700)); err != nil {
		return nil, err
	}
	r := &persistentRegistry{dir: changes, library: registry.New(
		registry.WithBlobHandler(registry.NewDiskBlobHandler(blobs)), registry.WithReferrersSupport(true), registry.Logger(log.New(io.Discard, "", 0)))}
	stored, _ := filepath.Glob(filepath.Join(changes, "*.json")) // The pattern is valid.
	for _, file := range stored {
		var earlier change
		text, err := os.ReadFile(file)
		if err = errors.Join(err, json.Unmarshal(text, &earlier)); err != nil {
			return nil, fmt.Errorf("read %s: %w", file, err)
		}
		r.apply(earlier)
	}
	r.count = len(stored)
	return &http.Server{Handler: r, ReadHeaderTimeout: time.Minute}, nil
}

func (r *persistentRegistry) apply(c change) *httptest.ResponseRecorder {
	request, answer := httptest.NewRequest(c.Method, c.Path, bytes.NewReader(c.Body)), httptest.NewRecorder()
	request.Header.Set("Content-Type", c.ContentType)
	r.library.ServeHTTP(answer, request)
	return answer
}

func (r *persistentRegistry) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	// A web page in the user's browser can reach this port under a name of its own.
	if host, _, _ := net.SplitHostPort(request.Host); host != "localhost" {
		if _, err := netip.ParseAddr(host); err != nil {
			http.Error(w, "call this registry localhost", http.StatusMisdirectedRequest)
			return
		}
	}
	if !slices.Contains([]string{http.MethodPut, http.MethodDelete}, request.Method) || path.Base(path.Dir(request.URL.Path)) != "manifests" {
		r.library.ServeHTTP(w, request)
		return
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, request.Body, maxManifestSize))
	if err != nil {
		http.Error(w, err.Error(), http.StatusRequestEntityTooLarge)
		return
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	c := change{Method: request.Method, Path: request.URL.EscapedPath(), ContentType: request.Header.Get("Content-Type"), Body: body}
	answer := r.apply(c)
	if answer.Code < http.StatusMultipleChoices {
		text, _ := json.Marshal(c) // These types always encode.
		if err := files.Write(filepath.Join(r.dir, fmt.Sprintf("%09d.json", r.count)), text, files.Private); err != nil {
			http.Error(w, "store the manifest: "+err.Error(), http.StatusInternalServerError)
			return
		}
		r.count++
	}
	maps.Copy(w.Header(), answer.Header())
	w.WriteHeader(answer.Code)
	_, _ = answer.Body.WriteTo(w)
}
