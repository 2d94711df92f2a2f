//go:build linux

package nft

import (
	"fmt"
	"strings"

	"github.com/google/nftables"
)

// Foreign is a table that another program of the node makes, named by family and name
// as in nft: "ip nat".
type Foreign string

var families = map[string]nftables.TableFamily{"ip": nftables.TableFamilyIPv4, "ip6": nftables.TableFamilyIPv6, "inet": nftables.TableFamilyINet}

func (f Foreign) table() *nftables.Table {
	family, name, _ := strings.Cut(string(f), " ")
	return &nftables.Table{Family: families[family], Name: name}
}

// Exists reports whether the table is there.
func (f Foreign) Exists() bool {
	_, err := new(nftables.Conn).ListTableOfFamily(f.table().Name, f.table().Family)
	return err == nil
}

// Remove deletes the table, if it exists.
func (f Foreign) Remove() error {
	if !f.Exists() {
		return nil
	}
	conn := new(nftables.Conn)
	conn.DelTable(f.table())
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("remove nftables table %s: %w", f, err)
	}
	return nil
}

// RemoveIfIdle deletes the table if it has only empty base chains whose policy is accept.
func (f Foreign) RemoveIfIdle() error {
	conn, table := new(nftables.Conn), f.table()
	chains, err := conn.ListChainsOfTableFamily(table.Family)
	if err != nil {
		return fmt.Errorf("read nftables table %s: %w", f, err)
	}
	for _, chain := range chains {
		if chain.Table.Name != table.Name {
			continue
		}
		// A chain whose rules cannot be read counts as not empty.
		if rules, err := conn.GetRules(table, chain); err != nil || len(rules) > 0 || chain.Policy == nil || *chain.Policy != nftables.ChainPolicyAccept {
			return nil
		}
	}
	return f.Remove()
}
