// Package ha tests clusters with several control planes: etcd's members, the
// virtual IP, KubePrism, faults and recovery.
package ha
