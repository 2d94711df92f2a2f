package resources

// PauseAnnotation is set on the EndpointSlice of the "kubernetes" Service. It asks every node's KubePrism
// to hold requests for a moment whenever its value changes. Every node watches that object.
const PauseAnnotation = "thole.dev/pause-requests"

// PauseRequested has that annotation's value as its note, while there is one.
var PauseRequested = milestones.ID("pause-requested")
