//go:build linux

package nft

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"go4.org/netipx"
)

// setChunk is how many set elements go in one message, to stay within netlink's 64 KiB.
const setChunk = 1000

// set adds a set with one family's prefixes.
func (t table) set(name string, is4 bool, prefixes []netip.Prefix) (*nftables.Set, error) {
	set := &nftables.Set{Table: t.Table, Name: name + "6", KeyType: nftables.TypeIP6Addr, Interval: true}
	if is4 {
		set.Name, set.KeyType = name+"4", nftables.TypeIPAddr
	}
	// The prefixes are merged, because the kernel refuses ranges that overlap.
	var builder netipx.IPSetBuilder
	for _, prefix := range prefixes {
		if prefix.Addr().Is4() == is4 {
			builder.AddPrefix(prefix)
		}
	}
	merged, err := builder.IPSet()
	if err != nil {
		return set, err
	}
	var elements []nftables.SetElement
	for _, span := range merged.Ranges() {
		elements = append(elements, nftables.SetElement{Key: span.From().AsSlice()})
		if end := span.To().Next(); end.IsValid() {
			elements = append(elements, nftables.SetElement{Key: end.AsSlice(), IntervalEnd: true})
		}
	}
	err = t.conn.AddSet(set, nil)
	for chunk := range slices.Chunk(elements, setChunk) {
		err = errors.Join(err, t.conn.SetAddElements(set, chunk))
	}
	return set, err
}

// matchSet matches the packets that have one of their addresses in a set.
func matchSet(which side, set *nftables.Set) []expr.Any {
	is4 := set.KeyType == nftables.TypeIPAddr
	return append(matchFamily(is4), loadAddress(which, is4), &expr.Lookup{SourceRegister: 1, SetName: set.Name, SetID: set.ID})
}
