package render

// This file finds what a component would refuse in the configs that are passed
// on to it, with the component's own validation where that is a library.

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	apiserverinternal "k8s.io/apiserver/pkg/apis/apiserver"
	apiserver "k8s.io/apiserver/pkg/apis/apiserver/v1"
	apiservervalidation "k8s.io/apiserver/pkg/apis/apiserver/validation"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	audit "k8s.io/apiserver/pkg/apis/audit/v1"
	auditvalidation "k8s.io/apiserver/pkg/apis/audit/validation"
	authenticationcel "k8s.io/apiserver/pkg/authentication/cel"
	scheduler "k8s.io/kube-scheduler/config/v1"
	kubelet "k8s.io/kubelet/config/v1beta1"
	podsecurity "k8s.io/pod-security-admission/admission/api/load"
	podsecurityvalidation "k8s.io/pod-security-admission/admission/api/validation"

	"github.com/tholepin/thole/internal/config"
)

func checkAdmissionPlugin(name string, settings []byte, earlier []k8s.AdmissionPluginSpec) error {
	switch {
	case name == "":
		return errors.New("needs the name of a plugin")
	case slices.ContainsFunc(earlier, func(other k8s.AdmissionPluginSpec) bool { return other.Name == name }):
		return fmt.Errorf("%s is configured twice, and only the first would count", name)
	case name != "PodSecurity":
		return nil
	}
	loaded, err := podsecurity.LoadFromData(settings)
	if err != nil {
		return fmt.Errorf("the API server would not read it: %w", err)
	}
	return podsecurityvalidation.ValidatePodSecurityConfiguration(loaded).ToAggregate()
}

func checkAuditPolicy(policy *audit.Policy) error {
	if policy.APIVersion != audit.SchemeGroupVersion.String() || policy.Kind != "Policy" || len(policy.Rules) == 0 {
		return errors.New("needs apiVersion audit.k8s.io/v1, kind Policy and at least one rule")
	}
	var converted auditinternal.Policy
	if err := audit.Convert_v1_Policy_To_audit_Policy(policy, &converted, nil); err != nil {
		return err
	}
	return auditvalidation.ValidatePolicy(&converted).ToAggregate()
}

func checkAuthentication(file *apiserver.AuthenticationConfiguration) error {
	var converted apiserverinternal.AuthenticationConfiguration
	if err := apiserver.Convert_v1_AuthenticationConfiguration_To_apiserver_AuthenticationConfiguration(file, &converted, nil); err != nil {
		return err
	}
	return apiservervalidation.ValidateAuthenticationConfiguration(authenticationcel.NewDefaultCompiler(), &converted, nil).ToAggregate()
}

func checkAuthorizer(authorizer apiserver.AuthorizerConfiguration, earlier []apiserver.AuthorizerConfiguration) error {
	webhook := authorizer.Webhook
	switch isWebhook := authorizer.Type == "Webhook"; {
	case len(validation.IsDNS1123Subdomain(authorizer.Name)) > 0:
		return errors.New("its name must be lower-case letters, digits, dashes and dots")
	case slices.ContainsFunc(earlier, func(other apiserver.AuthorizerConfiguration) bool {
		return other.Name == authorizer.Name || other.Type == authorizer.Type && !isWebhook
	}):
		return errors.New("an earlier one has the same name, or is of the same type")
	case isWebhook != (webhook != nil):
		return errors.New("a webhook section goes with type Webhook, and only with it")
	case !isWebhook:
		return nil
	case webhook.Timeout.Duration <= 0 || webhook.Timeout.Seconds() > 30:
		return errors.New("webhook.timeout must be set, to at most 30s")
	case webhook.SubjectAccessReviewVersion == "" || webhook.ConnectionInfo.Type == "" || !slices.Contains([]string{"NoOpinion", "Deny"}, webhook.FailurePolicy):
		return errors.New("webhook needs subjectAccessReviewVersion, connectionInfo.type, and a failurePolicy of NoOpinion or Deny")
	default:
		return nil
	}
}

func checkSchedulerProfiles(file *scheduler.KubeSchedulerConfiguration) error {
	seen := map[string]bool{}
	for _, profile := range file.Profiles {
		name := *cmp.Or(profile.SchedulerName, new(""))
		if seen[name] || name == "" && len(file.Profiles) > 1 {
			return errors.New("each of several profiles needs a schedulerName of its own; note that a patch adds to this list")
		}
		seen[name] = true
	}
	return nil
}

func checkKubeletSettings(settings kubelet.KubeletConfiguration, findings *config.Findings) {
	check := func(key string, amounts map[string]string) {
		for _, name := range slices.Sorted(maps.Keys(amounts)) {
			if _, err := resource.ParseQuantity(strings.TrimSuffix(amounts[name], "%")); err != nil {
				findings.Refuse("machine.kubelet.extraConfig."+key+"."+name, "%q is not a quantity such as 500m or 2Gi", amounts[name])
			}
		}
	}
	check("systemReserved", settings.SystemReserved)
	check("kubeReserved", settings.KubeReserved)
	check("evictionHard", settings.EvictionHard)
	check("evictionSoft", settings.EvictionSoft)

	if high, low := *cmp.Or(settings.ImageGCHighThresholdPercent, new(int32(85))), *cmp.Or(settings.ImageGCLowThresholdPercent, new(int32(80))); low >= high || high > 100 {
		findings.Refuse("machine.kubelet.extraConfig.imageGCHighThresholdPercent", "must be at most 100, and more than imageGCLowThresholdPercent, which is %d", low)
	}
}
