package manifests

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const seeErrors = `; an administrator sees more with "talosctl get manifesterrors"`

// fieldPath stops before a key or an index, which may be a value of the object.
var fieldPath = regexp.MustCompile(`^[A-Za-z.]+(\[\d+\][A-Za-z.]*)*`)

// phrases recognise the causes that the API server gives only in its message.
var phrases = []struct{ match, meaning string }{
	{"failed calling webhook", "an admission webhook does not answer"},
	{"admission webhook", "an admission webhook denies it"},
	{"ValidatingAdmissionPolicy", "an admission policy denies it"},
	{"violates PodSecurity", "it violates the namespace's pod security level"},
	{"field not declared in schema", "it has a field that its kind does not"},
	{"strict decoding error", "it has a field that its kind does not"},
	{"duplicate entries for key", "a list in it has one key twice"},
	{"failed to create typed patch object", "a field of it has the wrong type"},
	{"exceeded quota", "it exceeds a quota"},
}

// explain says why an object failed, and quotes nothing from the API server's
// text, which may quote the object.
func explain(err error) string {
	refusal, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered {
		if errors.Is(err, errNotServed) {
			return err.Error()
		}
		if _, unreachable := errors.AsType[net.Error](err); unreachable {
			return "the API server does not answer" + seeErrors
		}
		return "it cannot be sent to the API server" + seeErrors
	}

	status := refusal.Status()
	details := cmp.Or(status.Details, &metav1.StatusDetails{})
	if status.Reason == metav1.StatusReasonNotFound && details.Kind == "namespaces" {
		return fmt.Sprintf("namespace %s does not exist", details.Name)
	}
	for _, phrase := range phrases {
		if strings.Contains(status.Message, phrase.match) {
			return phrase.meaning + seeErrors
		}
	}
	var fields []string
	for _, cause := range details.Causes {
		if field := fieldPath.FindString(cause.Field); field != "" && !slices.Contains(fields, field) {
			fields = append(fields, field)
		}
	}
	if len(fields) > 0 {
		return "the API server refuses its " + strings.Join(fields, ", ") + seeErrors
	}
	return fmt.Sprintf("the API server answers %d %s%s", status.Code, http.StatusText(int(status.Code)), seeErrors)
}
