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

func (t table) newSet(name string, is4 bool) *nftables.Set {
	if is4 {
		return &nftables.Set{Table: t.Table, Name: name + "4", KeyType: nftables.TypeIPAddr}
	}
	return &nftables.Set{Table: t.Table, Name: name + "6", KeyType: nftables.TypeIP6Addr}
}

func inChunks(set *nftables.Set, elements []nftables.SetElement, send func(*nftables.Set, []nftables.SetElement) error) (err error) {
	for chunk := range slices.Chunk(elements, setChunk) {
		err = errors.Join(err, send(set, chunk))
	}
	return err
}

// addressSet adds a set with one family's addresses, each of which can later be removed by itself.
func (t table) addressSet(name string, is4 bool, addresses []netip.Addr) (*nftables.Set, error) {
	set := t.newSet(name, is4)
	return set, errors.Join(t.conn.AddSet(set, nil), inChunks(set, addressElements(is4, addresses), t.conn.SetAddElements))
}

func addressElements(is4 bool, addresses []netip.Addr) (elements []nftables.SetElement) {
	for _, address := range addresses {
		if address.Is4() == is4 {
			elements = append(elements, nftables.SetElement{Key: address.AsSlice()})
		}
	}
	return elements
}

// set adds a set with one family's prefixes.
func (t table) set(name string, is4 bool, prefixes []netip.Prefix) (*nftables.Set, error) {
	set := t.newSet(name, is4)
	set.Interval = true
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
	return set, errors.Join(t.conn.AddSet(set, nil), inChunks(set, elements, t.conn.SetAddElements))
}

// matchSet matches the packets that have one of their addresses in a set.
func matchSet(which side, set *nftables.Set) []expr.Any {
	is4 := set.KeyType == nftables.TypeIPAddr
	return append(matchFamily(is4), loadAddress(which, is4), &expr.Lookup{SourceRegister: 1, SetName: set.Name, SetID: set.ID})
}
