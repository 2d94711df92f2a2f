// Example attaches to a cluster of the management cluster that kubectl would
// use, waits until it is healthy, and lists its Nodes.
//
//	go run ./pkg/attach/example NAMESPACE NAME
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tholepin/thole/pkg/attach"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: example NAMESPACE NAME")
	}
	if err := run(context.Background(), os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, namespace, name string) error {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig()
	if err != nil {
		return err
	}
	management, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}

	cluster, err := attach.Open(ctx, management, namespace, name, attach.Options{Progress: func(line string) { log.Print(line) }})
	if err != nil {
		return err
	}
	defer cluster.Close()
	fmt.Println("control planes:", cluster.ControlPlanes, "workers:", cluster.Workers)

	if err := cluster.Health(ctx); err != nil {
		return err
	}
	nodes, err := cluster.Kubernetes.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, node := range nodes.Items {
		fmt.Println(node.Name)
	}
	return nil
}
