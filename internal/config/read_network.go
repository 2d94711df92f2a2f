package config

import (
	"encoding/base64"
	"fmt"
	"net/netip"

	accessors "github.com/siderolabs/talos/pkg/machinery/config/config"
)

func (r reader) discovery() Discovery {
	discovery := r.Cluster().Discovery()
	if !discovery.Enabled() {
		return Discovery{}
	}
	model := Discovery{Enabled: true, Kubernetes: discovery.Registries().Kubernetes().Enabled()}
	if service := discovery.Registries().Service(); service.Enabled() {
		model.Service = service.Endpoint()
		r.requireClusterSecret()
	}
	return model
}

func (r reader) requireClusterSecret() {
	if key, err := base64.StdEncoding.DecodeString(r.Cluster().Secret()); err != nil || len(key) != 32 {
		r.Refuse("cluster.secret", "must be 32 random bytes in base64, for the discovery service and KubeSpan")
	}
}

func (r reader) kubeSpan() *KubeSpan {
	given := r.NetworkKubeSpanConfig()
	if given == nil || !given.Enabled() {
		return nil
	}
	r.requireClusterSecret()
	model := &KubeSpan{
		AdvertiseKubernetesNetworks: given.AdvertiseKubernetesNetworks(),
		AllowDownPeerBypass:         !given.ForceRouting(),
		HarvestExtraEndpoints:       given.HarvestExtraEndpoints(),
		MTU:                         given.MTU(),
		ExtraEndpoints:              r.KubespanConfig().ExtraAnnouncedEndpoints(),
	}
	if filters := given.Filters(); filters != nil {
		model.EndpointFilter = r.subnetFilter("machine.network.kubespan.filters.endpoints", filters.Endpoints())
		model.ExcludeAdvertisedNetworks = filters.ExcludeAdvertisedNetworks()
	}
	return model
}

// vips returns the virtual IPs, without those that only a cloud's API can move.
func (r reader) vips() []VIP {
	var vips []VIP
	add := func(field, link string, given accessors.VIPConfig) {
		if given == nil || given.EquinixMetal() != nil || given.HCloud() != nil {
			return
		}
		// Machinery's validation refuses a malformed address.
		if address, err := netip.ParseAddr(given.IP()); err == nil {
			vips = append(vips, VIP{Field: field + ".vip.ip", Link: link, Address: address})
		}
	}
	for i, device := range r.Machine().Network().Devices() {
		field := fmt.Sprintf("machine.network.interfaces[%d]", i)
		add(field, device.Interface(), device.VIPConfig())
		for j, vlan := range device.Vlans() {
			add(fmt.Sprintf("%s.vlans[%d]", field, j), fmt.Sprintf("%s.%d", device.Interface(), vlan.ID()), vlan.VIPConfig())
		}
	}
	for _, given := range r.NetworkVirtualIPConfigs() {
		if _, cloud := given.(accessors.NetworkHCloudVIPConfig); !cloud {
			vips = append(vips, VIP{Field: "Layer2VIPConfig.name", Link: given.Link(), Address: given.VIP()})
		}
	}
	return vips
}
