package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

const stampLayout = "20060102T150405Z"

var namePattern = regexp.MustCompile(`^(\d{8}T\d{6}Z)_([^/]+)\.snapshot$`)

// Snapshot is one that a control plane has uploaded.
type Snapshot struct {
	Taken time.Time
	Node  string
}

// Name returns the name of its object in the folder.
func (s Snapshot) Name() string {
	return s.Taken.UTC().Format(stampLayout) + "_" + s.Node + ".snapshot"
}

// Bucket is a client for a Target.
type Bucket struct {
	client *minio.Client
	location
	target Target
}

// Open makes no request.
func Open(target Target, transport *http.Transport) (*Bucket, error) {
	where, err := locate(target.URL)
	if err != nil {
		return nil, fmt.Errorf("the URL of the backups %w", err)
	}
	// A snapshot must arrive as it is, even if the server calls it compressed.
	transport.DisableCompression, transport.ResponseHeaderTimeout = true, time.Minute
	client, err := minio.New(where.host, &minio.Options{
		Creds: credentials.NewStaticV4(target.AccessKeyID, target.SecretAccessKey, ""), Secure: where.secure, Region: target.Region, Transport: transport, MaxRetries: 2,
	})
	return &Bucket{client: client, location: where, target: target}, err
}

// List returns the snapshots, oldest first. Other objects are left out.
func (b *Bucket) List(ctx context.Context) ([]Snapshot, error) {
	var all []Snapshot
	for object := range b.client.ListObjectsIter(ctx, b.bucket, minio.ListObjectsOptions{Prefix: b.folder}) {
		if object.Err != nil {
			return nil, fmt.Errorf("list %s: %w", b.target.URL, object.Err)
		}
		if match := namePattern.FindStringSubmatch(strings.TrimPrefix(object.Key, b.folder)); match != nil {
			if taken, err := time.Parse(stampLayout, match[1]); err == nil {
				all = append(all, Snapshot{Taken: taken, Node: match[2]})
			}
		}
	}
	slices.SortFunc(all, func(a, b Snapshot) int { return strings.Compare(a.Name(), b.Name()) })
	return all, ctx.Err()
}

// Store uploads a file as a snapshot, unless that is there. Only then does it delete the same node's oldest.
func (b *Bucket) Store(ctx context.Context, snapshot Snapshot, path string) error {
	stored, err := b.List(ctx)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(stored, func(other Snapshot) bool { return other.Name() == snapshot.Name() }) {
		// With the checksum, the server refuses a part that was damaged on its way.
		options := minio.PutObjectOptions{ContentType: "application/octet-stream", SendContentMd5: true, NumThreads: 1}
		if _, err := b.client.FPutObject(ctx, b.bucket, b.folder+snapshot.Name(), path, options); err != nil {
			return fmt.Errorf("upload %s to %s: %w", snapshot.Name(), b.target.URL, err)
		}
	}
	var errs []error
	for _, old := range surplus(stored, snapshot, b.target.Keep) {
		if err := b.client.RemoveObject(ctx, b.bucket, b.folder+old.Name(), minio.RemoveObjectOptions{}); err != nil {
			errs = append(errs, fmt.Errorf("delete %s from %s: %w", old.Name(), b.target.URL, err))
		}
	}
	return errors.Join(errs...)
}

// surplus returns the oldest snapshots of a node, beyond those to keep. The one that was just
// stored always stays, even if the clock has been set back.
func surplus(stored []Snapshot, newest Snapshot, keep int) []Snapshot {
	own := slices.DeleteFunc(slices.Clone(stored), func(s Snapshot) bool { return s.Node != newest.Node || s.Name() == newest.Name() })
	return own[:max(len(own)+1-keep, 0)]
}

// Read returns the content of a snapshot. The request is made by the first read.
func (b *Bucket) Read(ctx context.Context, snapshot Snapshot) (io.ReadCloser, error) {
	return b.client.GetObject(ctx, b.bucket, b.folder+snapshot.Name(), minio.GetObjectOptions{})
}
