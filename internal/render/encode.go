package render

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	clientcmd "k8s.io/client-go/tools/clientcmd/api/v1"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/tholepin/thole/internal/config"
)

// toYAML encodes a value that is known to be encodable: one of Kubernetes's
// types, or an Object that has been through Decode.
func toYAML(value any) []byte {
	text, err := yaml.Marshal(value)
	if err != nil {
		panic(fmt.Errorf("encode %T: %w", value, err))
	}
	return text
}

// ToObject returns the untyped form of a Kubernetes value, in which Talos's
// resources store it.
func ToObject(value any) config.Object {
	var object config.Object
	if err := Decode(value, &object); err != nil {
		panic(fmt.Errorf("convert %T: %w", value, err))
	}
	return object
}

// Decode reads a value into a Kubernetes type as strictly as that type's own
// program would. Fields that it does not mention keep their values.
func Decode[T any](value any, into *T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return errors.New("it has a key that is not text, or a number that JSON cannot represent; put it in quotes")
	}
	unknown, err := strictjson.UnmarshalStrict(text, into)
	if err != nil {
		return errors.New(strings.TrimPrefix(err.Error(), "json: "))
	}
	if len(unknown) > 0 {
		return unknown[0]
	}
	return nil
}

// Kubeconfig returns a kubeconfig with one context.
func Kubeconfig(clusterName, userName string, cluster clientcmd.Cluster, user clientcmd.AuthInfo) []byte {
	name := userName + "@" + clusterName
	return toYAML(clientcmd.Config{
		APIVersion:     "v1",
		Kind:           "Config",
		Clusters:       []clientcmd.NamedCluster{{Name: clusterName, Cluster: cluster}},
		AuthInfos:      []clientcmd.NamedAuthInfo{{Name: name, AuthInfo: user}},
		Contexts:       []clientcmd.NamedContext{{Name: name, Context: clientcmd.Context{Cluster: clusterName, AuthInfo: name, Namespace: "default"}}},
		CurrentContext: name,
	})
}

// fileKubeconfig names its certificate by path, so that the client reloads it.
func fileKubeconfig(userName, server, caPath, certificatePath string) []byte {
	return Kubeconfig("local", userName,
		clientcmd.Cluster{Server: server, CertificateAuthority: caPath},
		clientcmd.AuthInfo{ClientCertificate: certificatePath, ClientKey: certificatePath})
}
