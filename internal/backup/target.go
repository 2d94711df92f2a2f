// Package backup keeps snapshots of etcd in S3-compatible storage.
//
// A cluster names its storage in one Kubernetes Secret. Each control plane uploads its own
// snapshots under its own name, and deletes no others, so they need not agree on anything. No
// error contains the secret key.
package backup

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/minio/minio-go/v7/pkg/s3utils"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// SecretName is the Secret in kube-system that has the Target.
const SecretName = "thole-backups"

// DefaultKeep is a week of snapshots, at the agent's default interval.
const DefaultKeep = 28

// Target is a folder in a bucket, and how to reach it.
type Target struct {
	// URL is https://HOST/BUCKET, or that with a folder.
	URL string
	// Region is asked of the server if it is empty.
	Region                       string
	AccessKeyID, SecretAccessKey string
	// Keep is how many of its snapshots each control plane keeps there.
	Keep int
}

type location struct {
	host, bucket string
	// folder is empty, or ends with a slash.
	folder string
	secure bool
}

// CheckURL says what is wrong with the URL of a Target, without quoting it.
func CheckURL(text string) error {
	_, err := locate(text)
	return err
}

func locate(text string) (location, error) {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Scheme != "https" && parsed.Scheme != "http" || parsed.Hostname() == "" || parsed.User != nil || parsed.RawQuery+parsed.Fragment != "" {
		return location{}, errors.New("must be the server, the bucket and a folder, such as https://s3.eu-west-1.amazonaws.com/BUCKET/prod, with no login or query")
	}
	bucket, folder, _ := strings.Cut(strings.Trim(parsed.Path, "/"), "/")
	if s3utils.CheckValidBucketName(bucket) != nil {
		return location{}, errors.New("must have the name of a bucket after the server, as in https://HOST/BUCKET/prod")
	}
	if folder != "" {
		folder += "/"
	}
	return location{host: parsed.Host, bucket: bucket, folder: folder, secure: parsed.Scheme == "https"}, nil
}

// Secret returns the Secret that FromSecret reads.
func (t Target) Secret() *corev1.Secret {
	return &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: SecretName},
		Data: map[string][]byte{
			"url": []byte(t.URL), "region": []byte(t.Region), "keep": []byte(strconv.Itoa(t.Keep)),
			"accessKeyID": []byte(t.AccessKeyID), "secretAccessKey": []byte(t.SecretAccessKey),
		},
	}
}

// FromSecret reads a Target. Space around a value is dropped, as a Secret made from files has line ends.
func FromSecret(secret *corev1.Secret) (Target, error) {
	value := func(key string) string { return strings.TrimSpace(string(secret.Data[key])) }
	target := Target{URL: value("url"), Region: value("region"), AccessKeyID: value("accessKeyID"), SecretAccessKey: value("secretAccessKey")}
	target.Keep, _ = strconv.Atoi(cmp.Or(value("keep"), strconv.Itoa(DefaultKeep))) // The result of an error is refused below.
	switch err := CheckURL(target.URL); {
	case err != nil:
		return Target{}, fmt.Errorf("url %w", err)
	case target.AccessKeyID == "" || target.SecretAccessKey == "":
		return Target{}, errors.New("accessKeyID and secretAccessKey are required")
	case target.Keep < 1:
		return Target{}, errors.New("keep must be a number, and at least 1")
	default:
		return target, nil
	}
}
