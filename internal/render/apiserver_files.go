package render

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	apiserver "k8s.io/apiserver/pkg/apis/apiserver/v1"
	audit "k8s.io/apiserver/pkg/apis/audit/v1"

	"github.com/tholepin/thole/internal/config"
)

const apiServerConfigV1 = "apiserver.config.k8s.io/v1"

// offByDefault are the admission plugins that take a configuration but do not
// run unless a flag enables them.
var offByDefault = []string{"EventRateLimit", "ImagePolicyWebhook", "PodNodeSelector", "PodTolerationRestriction"}

// onByDefault are the other plugins that take a configuration.
var onByDefault = []string{
	"PodSecurity", "ResourceQuota", "MutatingAdmissionWebhook", "ValidatingAdmissionWebhook", "MutatingAdmissionPolicy", "ValidatingAdmissionPolicy",
}

func admissionFile(spec k8s.AdmissionControlConfigSpec, extra config.Args, findings *config.Findings) []byte {
	file := apiserver.AdmissionConfiguration{TypeMeta: metav1.TypeMeta{APIVersion: apiServerConfigV1, Kind: "AdmissionConfiguration"}}
	for i, plugin := range spec.Config {
		field := fmt.Sprintf("cluster.apiServer.admissionControl[%d]", i)
		if slices.Contains(offByDefault, plugin.Name) && !slices.Contains(splitList(extra["enable-admission-plugins"]...), plugin.Name) {
			findings.Warn(field, "%s is configured but stays off; add it to enable-admission-plugins in cluster.apiServer.extraArgs", plugin.Name)
		}
		if !slices.Contains(offByDefault, plugin.Name) && !slices.Contains(onByDefault, plugin.Name) {
			findings.Warn(field+".name", "no admission plugin that takes a configuration is called %q, so the API server will ignore this", plugin.Name)
		}

		var settings config.Object
		if err := Decode(plugin.Configuration, &settings); err != nil {
			findings.Refuse(field+".configuration", "%v", err)
			continue
		}
		if plugin.Name == "PodSecurity" {
			dropRepeatedExemptions(settings)
		}
		raw, _ := json.Marshal(settings) // It has just come from JSON.
		if err := checkAdmissionPlugin(plugin.Name, raw, spec.Config[:i]); err != nil {
			findings.Refuse(field, "%v", err)
		}
		file.Plugins = append(file.Plugins, apiserver.AdmissionPluginConfiguration{Name: plugin.Name, Configuration: &runtime.Unknown{Raw: raw}})
	}
	return toYAML(file)
}

// dropRepeatedExemptions removes duplicates from PodSecurity's exemptions. Patches append
// to lists, and the API server does not start when a namespace is exempted twice.
func dropRepeatedExemptions(settings config.Object) {
	exemptions, _ := settings["exemptions"].(config.Object)
	for key, value := range exemptions {
		list, ok := value.([]any)
		if !ok {
			continue
		}
		seen := map[string]bool{}
		exemptions[key] = slices.DeleteFunc(list, func(item any) bool {
			name, _ := item.(string)
			repeated := seen[name]
			seen[name] = true
			return repeated
		})
	}
}

func auditFile(spec k8s.AuditPolicyConfigSpec, findings *config.Findings) []byte {
	var policy audit.Policy
	if err := cmp.Or(Decode(spec.Config, &policy), checkAuditPolicy(&policy)); err != nil {
		findings.Refuse("cluster.apiServer.auditPolicy", "%v", err)
	}
	return toYAML(policy)
}

func authorizationFile(spec k8s.AuthorizationConfigSpec, findings *config.Findings) []byte {
	file := apiserver.AuthorizationConfiguration{TypeMeta: metav1.TypeMeta{APIVersion: profile(spec.Image).AuthorizationAPI, Kind: "AuthorizationConfiguration"}}
	for _, given := range spec.Config {
		authorizer := apiserver.AuthorizerConfiguration{Type: given.Type, Name: given.Name}
		if len(given.Webhook) > 0 {
			if err := Decode(given.Webhook, &authorizer.Webhook); err != nil {
				findings.Refuse("cluster.apiServer.authorizationConfig", "webhook %q: %v", given.Name, err)
			}
		}
		if err := checkAuthorizer(authorizer, file.Authorizers); err != nil {
			findings.Refuse("cluster.apiServer.authorizationConfig", "authorizer %q: %v", given.Name, err)
		}
		file.Authorizers = append(file.Authorizers, authorizer)
	}
	return toYAML(file)
}

// authenticationFile also reports whether the file says who may call without credentials.
func authenticationFile(body config.Object, image string, findings *config.Findings) (text []byte, coversAnonymous bool) {
	var file apiserver.AuthenticationConfiguration
	if err := cmp.Or(Decode(body, &file), checkAuthentication(&file)); err != nil {
		findings.Refuse("KubeAuthenticationConfig.configuration", "%v", err)
	}
	file.TypeMeta = metav1.TypeMeta{APIVersion: profile(image).AuthenticationAPI, Kind: "AuthenticationConfiguration"}
	return toYAML(file), file.Anonymous != nil
}
