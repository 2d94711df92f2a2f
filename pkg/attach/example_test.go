package attach_test

import (
	"context"
	"fmt"
	"log"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tholepin/thole/pkg/attach"
)

func Example() {
	ctx := context.Background()
	config, err := clientcmd.BuildConfigFromFlags("", clientcmd.RecommendedHomeFile)
	if err != nil {
		log.Fatal(err)
	}
	cluster, err := attach.Open(ctx, kubernetes.NewForConfigOrDie(config), "default", "production", attach.Options{
		Progress: func(line string) { log.Print(line) },
	})
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close() //nolint:errcheck // It has only read.

	fmt.Println("control planes:", cluster.ControlPlanes, "workers:", cluster.Workers)
	if err := cluster.Health(ctx); err != nil {
		log.Print(err)
		return
	}
	nodes, err := cluster.Kubernetes.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(len(nodes.Items), "Nodes")
}
