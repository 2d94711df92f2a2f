// Package localcluster runs Thole clusters in namespaces on one Linux machine,
// with no Docker and no VM. It is behind "thole cluster", and is meant for Go
// tests too. All but [List], [Open] and the getters need root.
//
// A node is the real agent under a PID 1 of its own, and is set up through the
// real Talos API. It shares the host's kernel, so it is no security boundary.
//
// A cluster outlives the process that made it. Each change to the host is
// recorded before it is made, so [Cluster.Destroy] undoes all of them, even
// after a create that was killed. Records and the nodes' disks are kept in
// /var/lib/thole-clusters, or in the folder that THOLE_CLUSTER_DIR names.
package localcluster
