//go:build vm

// Command gpuplugin stands in for a vendor's device plugin. It offers the kubelet
// one example.com/gpu, which it hands out by its CDI name.
package main

import (
	"context"
	"log"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

const resource, endpoint = "example.com/gpu", "gpu.sock"

type plugin struct {
	api.UnimplementedDevicePluginServer
}

func (plugin) GetDevicePluginOptions(context.Context, *api.Empty) (*api.DevicePluginOptions, error) {
	return &api.DevicePluginOptions{}, nil
}

func (plugin) ListAndWatch(_ *api.Empty, stream api.DevicePlugin_ListAndWatchServer) error {
	if err := stream.Send(&api.ListAndWatchResponse{Devices: []*api.Device{{ID: "0", Health: api.Healthy}}}); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

func (plugin) Allocate(context.Context, *api.AllocateRequest) (*api.AllocateResponse, error) {
	return &api.AllocateResponse{ContainerResponses: []*api.ContainerAllocateResponse{{CdiDevices: []*api.CDIDevice{{Name: resource + "=0"}}}}}, nil
}

func main() {
	listener, err := net.Listen("unix", api.DevicePluginPath+endpoint)
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer()
	api.RegisterDevicePluginServer(server, plugin{})
	go register()
	log.Fatal(server.Serve(listener))
}

func register() {
	kubelet, err := grpc.NewClient("unix://"+api.KubeletSocket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err == nil {
		_, err = api.NewRegistrationClient(kubelet).Register(context.Background(), &api.RegisterRequest{Version: api.Version, Endpoint: endpoint, ResourceName: resource})
	}
	if err != nil {
		log.Fatal(err)
	}
}
