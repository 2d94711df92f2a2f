// Package ha tests clusters with several control planes: etcd's members, the
// shared address, KubePrism, faults and recovery.
package ha
