package addon

import (
	"errors"
	"net/netip"
	"strings"

	"go4.org/netipx"
)

// Range is a run of addresses of one family.
type Range = netipx.IPRange

// parseRange reads FIRST-LAST, a subnet, or one address.
func parseRange(text string) (Range, error) {
	var parsed Range
	if prefix, err := netip.ParsePrefix(text); err == nil {
		if prefix != prefix.Masked() {
			return Range{}, errors.New("has host bits set; the whole subnet is " + prefix.Masked().String())
		}
		parsed = netipx.RangeOfPrefix(prefix)
	} else if strings.Contains(text, "-") {
		parsed, _ = netipx.ParseIPRange(strings.ReplaceAll(text, " ", ""))
	} else if address, err := netip.ParseAddr(text); err == nil {
		parsed = netipx.IPRangeFrom(address, address)
	}
	if !parsed.IsValid() || !parsed.From().IsGlobalUnicast() || !parsed.To().IsGlobalUnicast() {
		return Range{}, errors.New("is no range of unicast addresses, such as 192.0.2.240-192.0.2.250 or 192.0.2.240/28")
	}
	return parsed, nil
}
