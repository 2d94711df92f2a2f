//go:build e2e && long && linux

package main

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/tholepin/thole/pkg/localcluster"
)

// imageFile is a file of an image: a copy of source, a symbolic link, or text.
type imageFile struct {
	path, source, link, text string
	mode                     int64
}

// imageRecipe is a stand-in image: layers on top of the common files, and how it runs.
type imageRecipe struct {
	layers [][]imageFile
	config v1.Config
}

const webServerConfig = `daemon off; user root; pid /tmp/nginx.pid; error_log stderr; events {}
http {
  access_log /dev/stdout;
  client_body_temp_path /tmp/body; proxy_temp_path /tmp/proxy; fastcgi_temp_path /tmp/fastcgi; uwsgi_temp_path /tmp/uwsgi; scgi_temp_path /tmp/scgi;
  server { listen 80; root /usr/local/apache2/htdocs; }
}
`

// recipes returns the stand-ins by the last element of their repositories.
func recipes(tests string) map[string]imageRecipe {
	built := func(path, program string) []imageFile {
		return []imageFile{{path: path, source: filepath.Join(tests, "bin", program), mode: 0o755}}
	}
	data := func(names ...string) (all []imageFile) {
		for _, name := range names {
			all = append(all, imageFile{path: path.Base(name), source: filepath.Join(tests, "source/test/images", name), mode: 0o644})
		}
		return all
	}
	agnhost := slices.Concat(built("agnhost", "agnhost"), data("agnhost/porter/localhost.crt", "agnhost/porter/localhost.key"),
		[]imageFile{{path: "agnhost-2", link: "agnhost"}, {path: "uploads/", mode: 0o755}})
	picture := func(animal string) imageRecipe {
		return imageRecipe{[][]imageFile{agnhost, data(animal+"/html/data.json", animal+"/html/"+animal+".jpg")}, v1.Config{Entrypoint: []string{"/agnhost"}, Cmd: []string{"test-webserver"}}}
	}
	webServer := imageRecipe{[][]imageFile{{
		{path: "etc/nginx/nginx.conf", text: webServerConfig, mode: 0o644},
		{path: "usr/local/apache2/htdocs/index.html", text: "<html><body><h1>It works!</h1></body></html>\n", mode: 0o644},
	}}, v1.Config{Cmd: []string{"nginx"}}}
	setuid := built("usr/local/bin/nnp", "nonewprivs")
	setuid[0].mode = 0o4755
	// One test expects the wording of busybox's /bin/sh. Those that need bash call "sh".
	busybox := []imageFile{{path: "usr/bin/sh", link: "busybox"}, {path: "usr/local/bin/sh", link: "/usr/bin/bash"}, {path: "usr/bin/nc", link: "busybox"}}
	shell := v1.Config{Cmd: []string{"sh"}}
	return map[string]imageRecipe{
		"agnhost":                {[][]imageFile{agnhost}, v1.Config{Entrypoint: []string{"/agnhost"}, Cmd: []string{"pause"}}},
		"busybox":                {[][]imageFile{busybox}, shell},
		"etcd":                   {[][]imageFile{{{path: "usr/local/bin/etcd", source: ".cache/programs/etcd", mode: 0o755}}}, shell},
		"httpd":                  webServer,
		"jessie-dnsutils":        {nil, shell},
		"kitten":                 picture("kitten"),
		"nautilus":               picture("nautilus"),
		"nginx":                  webServer,
		"nonewprivs":             {[][]imageFile{setuid}, v1.Config{Cmd: []string{"/usr/local/bin/nnp"}}},
		"nonroot":                {nil, v1.Config{Cmd: shell.Cmd, User: "1234"}},
		"regression-issue-74839": {[][]imageFile{built("server", "regression-issue-74839")}, v1.Config{Entrypoint: []string{"/server"}}},
		"sample-apiserver":       {[][]imageFile{built("sample-apiserver", "sample-apiserver")}, v1.Config{Entrypoint: []string{"/sample-apiserver"}}},
	}
}

// accounts has the user and group that agnhost's tests look for.
var accounts = []imageFile{
	{path: "etc/passwd", mode: 0o644, text: "root:x:0:0::/root:/bin/sh\nuser-defined-in-image:x:1000:1000::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"},
	{path: "etc/group", mode: 0o644, text: "root:x:0:\nuser-defined-in-image:x:1000:\ngroup-defined-in-image:x:50000:user-defined-in-image\nnogroup:x:65534:\n"},
}

// loadImages gives every node a stand-in for each of the tests' images that has a recipe.
func loadImages(ctx context.Context, cluster *localcluster.Cluster, tests string) error {
	listed, err := exec.CommandContext(ctx, ginkgo{folder: tests}.program("e2e.test"), "--list-images").Output()
	if err != nil {
		return fmt.Errorf("list them: %w", err)
	}
	root, err := os.ReadFile(".cache/test-root.tar")
	if err != nil {
		return err
	}
	images, known, common := map[name.Reference]v1.Image{}, recipes(tests), static.NewLayer(root, types.DockerUncompressedLayer)
	for line := range strings.FieldsSeq(string(listed)) {
		tag, err := name.NewTag(line)
		if recipe, found := known[path.Base(tag.RepositoryStr())]; err == nil && found && tag.RegistryStr() == "registry.k8s.io" {
			if images[tag], err = recipe.build(common, line); err != nil {
				return fmt.Errorf("build %s: %w", line, err)
			}
		}
	}
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() { writer.CloseWithError(tarball.MultiRefWrite(images, writer)) }()
	_, err = cluster.Load(ctx, reader)
	return err
}

func (r imageRecipe) build(common v1.Layer, imageName string) (v1.Image, error) {
	r.config.Env = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	// With its name in it, no two images have the same ID. Tests tell images apart by that.
	r.config.Labels = map[string]string{"thole.dev/stand-in-for": imageName}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}, Config: r.config})
	layers := []v1.Layer{common}
	for _, contents := range append([][]imageFile{accounts}, r.layers...) {
		layer, layerErr := packLayer(contents)
		layers, err = append(layers, layer), errors.Join(err, layerErr)
	}
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layers...)
}

func packLayer(contents []imageFile) (_ v1.Layer, err error) {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, file := range contents {
		data, header := []byte(file.text), &tar.Header{Name: file.path, Mode: file.mode, Linkname: file.link}
		if file.source != "" {
			if data, err = os.ReadFile(file.source); err != nil {
				return nil, err
			}
		}
		if header.Size = int64(len(data)); file.link != "" {
			header.Typeflag = tar.TypeSymlink
		}
		if err = archive.WriteHeader(header); err == nil {
			_, err = archive.Write(data)
		}
		if err != nil {
			return nil, err
		}
	}
	err = archive.Close()
	return static.NewLayer(packed.Bytes(), types.DockerUncompressedLayer), err
}
