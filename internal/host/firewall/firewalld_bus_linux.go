package firewall

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/godbus/dbus/v5"
)

// Thole calls firewalld over D-Bus, as firewall-cmd does. A control plane needs some thirty calls
// before its agent is ready, and on a slow host starting firewall-cmd for each takes longer than
// systemd waits.
const (
	firewalldBus                    = "org.fedoraproject.FirewallD1"
	firewalldObject dbus.ObjectPath = "/org/fedoraproject/FirewallD1"
	busTimeout                      = time.Minute
)

// askFirewalld calls a method of the main object that answers with a string.
func askFirewalld(method string, args ...any) (answer string, err error) {
	err = callFirewalld(firewalldObject, method, args, &answer)
	return answer, err
}

// callFirewalld stores the method's result in answer, unless that is nil.
func callFirewalld(object dbus.ObjectPath, method string, args []any, answer any) error {
	ctx, cancel := context.WithTimeout(context.Background(), busTimeout)
	defer cancel()
	bus, err := dbus.ConnectSystemBus(dbus.WithContext(ctx))
	if err != nil {
		return fmt.Errorf("connect to firewalld: %w", err)
	}
	defer bus.Close()
	call := bus.Object(firewalldBus, object).CallWithContext(ctx, firewalldBus+"."+method, dbus.FlagNoAutoStart, args...)
	if err = call.Err; err == nil && answer != nil {
		err = call.Store(answer)
	}
	if err != nil {
		return fmt.Errorf("call firewalld's %s%v: %w", method, args, err)
	}
	return nil
}

// call adds, queries or removes a rule.
func (f firewalld) call(verb string, r Rule, answer any) error {
	object := firewalldObject
	if r.Permanent {
		if err := callFirewalld(firewalldObject+"/config", "config.getZoneByName", []any{r.Place}, &object); err != nil {
			return err
		}
	}
	method, args := f.method(verb, r)
	return callFirewalld(object, method, args, answer)
}

// method returns the call that does the same as firewall-cmd with [firewalld.args].
func (f firewalld) method(verb string, r Rule) (name string, args []any) {
	var expires bool
	switch o := r.Opening; {
	case o.Link != "":
		name, args = "Interface", []any{o.Link}
	case o.Port == 0:
		name, args = "Source", []any{o.From.String()}
	case !o.From.IsValid():
		name, args, expires = "Port", []any{strconv.Itoa(int(o.Port)), o.Protocol}, true
	default:
		name, args, expires = "RichRule", []any{richRule(o)}, true
	}
	if r.Permanent {
		return "config.zone." + verb + name, args
	}
	if verb == "add" && expires {
		const never = int32(0)
		args = append(args, never)
	}
	return "zone." + verb + name, append([]any{r.Place}, args...)
}
