package api

import (
	"context"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/siderolabs/talos/pkg/machinery/api/inspect"
	"google.golang.org/protobuf/types/known/emptypb"
)

type inspectService struct {
	inspect.UnimplementedInspectServiceServer
	*Server
}

var edgeTypes = map[controller.DependencyEdgeType]inspect.DependencyEdgeType{
	controller.EdgeOutputExclusive:   inspect.DependencyEdgeType_OUTPUT_EXCLUSIVE,
	controller.EdgeOutputShared:      inspect.DependencyEdgeType_OUTPUT_SHARED,
	controller.EdgeInputStrong:       inspect.DependencyEdgeType_INPUT_STRONG,
	controller.EdgeInputWeak:         inspect.DependencyEdgeType_INPUT_WEAK,
	controller.EdgeInputDestroyReady: inspect.DependencyEdgeType_INPUT_DESTROY_READY,
}

func (i inspectService) ControllerRuntimeDependencies(context.Context, *emptypb.Empty) (*inspect.ControllerRuntimeDependenciesResponse, error) {
	graph, err := i.node.Dependencies()
	if err != nil {
		return nil, err
	}
	message := &inspect.ControllerRuntimeDependency{}
	for _, edge := range graph.Edges {
		message.Edges = append(message.Edges, &inspect.ControllerDependencyEdge{
			ControllerName: edge.ControllerName, EdgeType: edgeTypes[edge.EdgeType],
			ResourceNamespace: edge.ResourceNamespace, ResourceType: edge.ResourceType, ResourceId: edge.ResourceID,
		})
	}
	return &inspect.ControllerRuntimeDependenciesResponse{Messages: []*inspect.ControllerRuntimeDependency{message}}, nil
}
