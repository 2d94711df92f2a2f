package kube

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// AllPods is the Source of the pods of every namespace.
func AllPods(client kubernetes.Interface) Source[*corev1.PodList] {
	return client.CoreV1().Pods(metav1.NamespaceAll)
}

// ConfigMapsIn returns the Source of a namespace's ConfigMaps.
func ConfigMapsIn(namespace string) func(kubernetes.Interface) Source[*corev1.ConfigMapList] {
	return func(client kubernetes.Interface) Source[*corev1.ConfigMapList] {
		return client.CoreV1().ConfigMaps(namespace)
	}
}

// Named returns the filter for the object of one name.
func Named(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: "metadata.name=" + name}
}
