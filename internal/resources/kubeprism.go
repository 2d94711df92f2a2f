package resources

// PauseAnnotation is set on the EndpointSlice of the "kubernetes" Service. It makes every
// node's KubePrism (its local load balancer for the API servers) delay requests for a
// moment whenever the value changes. Every node already watches that object.
const PauseAnnotation = "thole.dev/pause-requests"

// PauseRequested exists while PauseAnnotation is set, and has its value as the note.
var PauseRequested = milestones.ID("pause-requested")
