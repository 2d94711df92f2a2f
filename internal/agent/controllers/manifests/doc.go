// Package manifests keeps the cluster's built-in objects, and the config's own, in step
// with the machine config. Render works out the objects. The Applier writes and prunes them,
// and shows them to talosctl.
//
// One control plane, the leader, writes objects. A Lease elects it. The others make the
// same decisions but send their writes as dry runs, which gives them the same statuses and
// errors. The leader has only the text of its own config, so a control plane whose change
// the leader has not made asks for the Lease, and the leader releases it. Sharing the texts instead
// would copy megabytes, and Secrets, into the cluster.
//
// The Lease does not say whose config is right: a node that was off for a year can win it,
// and agents of earlier releases ignore it. So each control plane lists the objects that it
// wants in an inventory of its own, a ConfigMap, and these invariants hold under any leader:
//
//   - An object carries the digest of its text, and is written only when that text
//     changes, so a restart undoes nobody's edit.
//   - An object is updated only while no live control plane lists another digest for it,
//     so it never alternates between two configs.
//   - A control plane prunes only what left its own config and no live one still lists.
//     With one shared inventory, losing a control plane would delete whatever only its
//     config had.
//   - Only Thole prunes. "talosctl upgrade-k8s" is shown no object that it must not write,
//     and finds its own inventory empty.
//   - The API server's errors can quote an object's values, so they go only into
//     ManifestErrors, which only an administrator can read.
package manifests
