package helm

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"helm.sh/helm/v4/pkg/action"
	helmkube "helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/release/common"
	releasev1 "helm.sh/helm/v4/pkg/release/v1"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"helm.sh/helm/v4/pkg/storage/driver"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
)

// The labels of a revision. Helm copies them to later revisions, whoever makes those.
const (
	// ownerLabel has the name of the HelmChart whose release it is.
	ownerLabel = "thole.dev/helm-chart"
	// specLabel tells which generation of which HelmChart the revision was made for.
	specLabel = "thole.dev/spec"
	// revisionLabel equals the revision's number only if a sync made it.
	revisionLabel = "thole.dev/revision"

	// ownRollback describes a sync's rollback, which has the labels of the revision that it returns to.
	ownRollback = "Rollback by Thole"
)

func specOf(chart render.HelmChart) string { return fmt.Sprint(chart.UID, ".", chart.Generation) }

// release is one sync's access to a release.
type release struct {
	Request
	observed

	helm *action.Configuration
	// newest is nil if there is no revision.
	newest *releasev1.Release
}

func openRelease(request Request) (*release, error) {
	// Under any other name, the fields would conflict with a later "helm upgrade".
	helmkube.ManagedFieldsManager = kube.HelmFieldManager
	settings := kube.Config(request.Cluster)
	kinds, err := discovery.NewDiscoveryClientForConfig(settings)
	if err != nil {
		return nil, err
	}
	namespace := request.Chart.Spec.Namespace
	r := &release{Request: request, helm: action.NewConfiguration()}
	return r, r.helm.Init(clients{settings: settings, kinds: kinds, namespace: namespace}, namespace, "secret")
}

// observe reads the release's revisions and objects.
func (r *release) observe() error {
	history, err := r.helm.Releases.History(r.Chart.Release())
	if err != nil && !errors.Is(err, driver.ErrReleaseNotFound) {
		return err
	}
	r.observed, r.newest = observed{}, nil
	for _, stored := range history {
		revision, known := stored.(*releasev1.Release)
		if !known {
			return fmt.Errorf("the release is stored as %T, by a newer Helm", stored)
		}
		if r.newest == nil || revision.Version > r.newest.Version {
			r.newest = revision
		}
		if revision.Info.Status == common.StatusDeployed && revision.Version > r.deployed {
			r.deployed, r.version = revision.Version, revision.Chart.Metadata.Version
		}
	}
	if r.newest == nil {
		return nil
	}

	labels := r.newest.Labels
	r.last, r.sameSpec = r.newest.Info.Status, r.madeBySync() && labels[specLabel] == specOf(r.Chart)
	r.interrupted = r.last.IsPending() && r.madeBySync()
	if r.manager, err = r.gitOpsTool(); labels[ownerLabel] != r.Chart.Name {
		r.manager = cmp.Or(r.manager, earlierOwner)
	}
	return err
}

// gitOpsTool names the tool that manages the release or any of its objects, if one does.
func (r *release) gitOpsTool() (string, error) {
	if tool := kube.GitOpsTool(&metav1.ObjectMeta{Labels: r.newest.Labels}, func(string) bool { return false }); tool != "" {
		return tool, nil
	}
	objects, err := r.helm.KubeClient.Build(strings.NewReader(r.newest.Manifest), false)
	// An object whose kind is gone is gone too.
	if err := utilerrors.FilterOut(err, meta.IsNoMatchError); err != nil {
		return "", err
	}
	for _, object := range objects {
		rendered, err := meta.Accessor(object.Object)
		if err == nil {
			err = object.Get()
		}
		// The chart's own webhook or API server may be what is broken, and must not block its mend.
		if apierrors.IsNotFound(err) || apierrors.IsInternalError(err) || apierrors.IsServiceUnavailable(err) {
			continue
		} else if err != nil {
			return "", err
		}
		live, err := meta.Accessor(object.Object)
		if err != nil {
			return "", err
		}
		// Flux's own revisions have its labels in their text.
		isOwn := func(key string) bool { return r.madeBySync() && kube.HasKey(rendered, key) }
		if tool := kube.GitOpsTool(live, isOwn); tool != "" {
			return tool, nil
		}
	}
	return "", nil
}

// forgetUnservedKinds takes the objects whose CRDs are gone out of the newest revision. Helm cannot uninstall it otherwise.
func (r *release) forgetUnservedKinds() error {
	if _, err := r.helm.KubeClient.Build(strings.NewReader(r.newest.Manifest), false); err == nil {
		return nil
	}
	documents := releaseutil.SplitManifests(r.newest.Manifest)
	r.newest.Manifest = ""
	for _, document := range documents {
		if _, err := r.helm.KubeClient.Build(strings.NewReader(document), false); err == nil || utilerrors.FilterOut(err, meta.IsNoMatchError) != nil {
			r.newest.Manifest += "\n---\n" + document
		}
	}
	return r.helm.Releases.Update(r.newest)
}

func (r *release) madeBySync() bool {
	return r.newest.Labels[revisionLabel] == strconv.Itoa(r.newest.Version) || r.newest.Info.Description == ownRollback
}

// clients gives Helm its clients. Helm's own way reads a kubeconfig, and keeps a cache in the home folder.
type clients struct {
	settings  *rest.Config
	kinds     discovery.DiscoveryInterface
	namespace string
}

func (c clients) ToRESTConfig() (*rest.Config, error) { return rest.CopyConfig(c.settings), nil }

// ToDiscoveryClient returns a new cache each time, as a chart's CRDs add kinds.
func (c clients) ToDiscoveryClient() (discovery.CachedDiscoveryInterface, error) {
	return memory.NewMemCacheClient(c.kinds), nil
}

func (c clients) ToRESTMapper() (meta.RESTMapper, error) {
	return restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(c.kinds)), nil
}

func (c clients) ToRawKubeConfigLoader() clientcmd.ClientConfig {
	return clientcmd.NewDefaultClientConfig(clientcmdapi.Config{}, &clientcmd.ConfigOverrides{Context: clientcmdapi.Context{Namespace: c.namespace}})
}
