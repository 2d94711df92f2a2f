// Package preview shows what a config would do, and how two differ, as text for people.
//
// Keys, tokens, Secrets' data, logins and the content of the config's files never
// appear. In free text, such as a flag or a ConfigMap, a secret is known only by
// the name beside it.
package preview

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/render"
)

// document is one item of a plan.
type document struct {
	// title is unique within a plan.
	title string
	// restarts names what restarts when the document changes, if anything does.
	restarts string
	// subject names the process, pod or object that exists only while the document does.
	// It is empty for a mere part of one, such as a config file. Documents may share a subject.
	subject string
	// kept is true if the subject is not deleted when the document is removed.
	kept bool
	text string
}

// Render returns everything that a node would run, as a YAML stream.
func Render(plan *render.Plan) string {
	var stream strings.Builder
	for _, doc := range documents(plan, masker{}) {
		fmt.Fprintf(&stream, "---\n# %s\n%s", doc.title, doc.text)
	}
	return stream.String()
}

type collector struct {
	masker
	documents []document
}

// add returns the document, which is valid until the next is added.
func (c *collector) add(title, restarts string, value any) *document {
	text, _ := yaml.Marshal(c.tree(render.ToObject(value))) // It has just come from JSON.
	c.documents = append(c.documents, document{title: strings.Join(strings.Fields(c.text(title)), " "), restarts: restarts, text: string(text)})
	return &c.documents[len(c.documents)-1]
}

// addOwn adds something that is not a Kubernetes object, under Thole's own apiVersion.
func (c *collector) addOwn(kind, name, restarts string, fields config.Object) *document {
	maps.Copy(fields, config.Object{"apiVersion": "thole.dev/v1", "kind": kind})
	return c.add(kind+" "+name, restarts, fields)
}

func documents(plan *render.Plan, mask masker) []document {
	c := &collector{masker: mask}
	c.addHost(plan.Host)
	for _, name := range slices.Sorted(maps.Keys(plan.Services)) {
		service := plan.Services[name]
		env := config.Object{}
		for _, variable := range service.Env {
			key, value, _ := strings.Cut(variable, "=")
			env[key] = value
		}
		c.addOwn("Process", name, name, config.Object{"name": name, "image": service.Image, "user": service.Files.Owner, "args": service.Args, "env": env}).subject = name
		c.addFiles(name, service.Files)
	}
	for _, component := range plan.Components {
		c.add("Static pod "+component.Pod.Name, component.Pod.Name, component.Pod).subject = component.Pod.Name
		c.addFiles(component.Pod.Name, component.Files)
	}
	for _, pod := range plan.MachinePods {
		c.add("Static pod "+pod.ID, "pod "+pod.ID, pod.Pod).subject = "pod " + pod.ID
	}
	c.addOwn("NodeMetadata", "of this node", "", config.Object{"labels": plan.Node.Labels, "annotations": plan.Node.Annotations, "taints": plan.Node.Taints})
	c.addManifests(plan)
	return c.documents
}

func (c *collector) addHost(host render.HostSetup) {
	modules := config.Object{}
	for _, module := range host.Modules {
		modules[module.Name] = module.Parameters
	}
	c.addOwn("Kernel", "settings", "", config.Object{"parameters": host.Settings, "modules": modules})
	for _, file := range host.Files {
		op := "create"
		if file.Append {
			op = "append"
		}
		c.addOwn("File", file.Path, "", config.Object{"path": file.Path, "op": op, "mode": fmt.Sprintf("%#o", uint32(file.Mode)), "content": file.Content}).subject = "the config's content of " + file.Path
	}
}

func (c *collector) addFiles(owner string, set hostspec.FileSet) {
	for _, file := range set.Files {
		content := string(file.Content)
		if file.Secret {
			content = c.hide(content)
		}
		// The title leaves out a folder that is named by content, so that a diff pairs the files.
		name := file.Path
		if strings.HasPrefix(path.Base(path.Dir(name)), "config-") {
			name = path.Base(name) + " of " + owner
		}
		c.addOwn("File", name, owner, config.Object{"path": file.Path, "content": content})
	}
	for _, certificate := range set.Certificates {
		c.addOwn("Certificate", certificate.Path, "", config.Object{
			"path": certificate.Path, "commonName": certificate.CommonName, "organizations": certificate.Organizations,
			"hosts": slices.Compact(slices.Sorted(slices.Values(certificate.Hosts))),
		})
	}
}

func (c *collector) addManifests(plan *render.Plan) {
	for _, manifest := range plan.Manifests {
		for _, object := range manifest.Objects {
			header := unstructured.Unstructured{Object: object}
			doc := c.add(header.GetKind()+" "+path.Join(header.GetNamespace(), header.GetName())+" of manifest "+manifest.ID, "", object)
			// An object that moves to another manifest, or spells out its namespace, stays.
			namespace := header.GetNamespace()
			if namespace == metav1.NamespaceDefault {
				namespace = ""
			}
			doc.subject = header.GetKind() + " " + path.Join(namespace, header.GetName())
			choice := header.GetAnnotations()[render.PruneAnnotation]
			doc.kept = choice != "true" && (choice != "" || render.DeletingLosesData(header.GroupVersionKind().GroupKind()))
		}
	}
	for _, download := range plan.Downloads {
		doc := c.addOwn("Download", download.URL, "", config.Object{"url": download.URL, "priority": download.Priority, "extraManifestHeaders": download.ExtraHeaders})
		doc.subject = "the objects of manifest " + render.ExtraManifestID(download.ExtraManifest)
	}
}
