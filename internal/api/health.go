package api

import "github.com/siderolabs/talos/pkg/machinery/api/cluster"

type clusterService struct {
	cluster.UnimplementedClusterServiceServer
	*Server
}
