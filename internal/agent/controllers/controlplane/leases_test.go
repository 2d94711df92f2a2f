package controlplane

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyThisHostsOldLeaseIsDead(t *testing.T) {
	boot := time.Now()
	lease := func(holder string, renewed time.Duration) coordinationv1.LeaseSpec {
		return coordinationv1.LeaseSpec{HolderIdentity: &holder, RenewTime: &metav1.MicroTime{Time: boot.Add(renewed)}}
	}
	assert.True(t, heldBefore(lease("web_0a1b", -time.Second), "web", boot))
	assert.False(t, heldBefore(lease("web_0a1b", time.Second), "web", boot), "renewed in this boot")
	assert.False(t, heldBefore(lease("web_2_0a1b", -time.Second), "web", boot), "another host")
	assert.False(t, heldBefore(lease("", -time.Second), "", boot), "free already")
	assert.False(t, heldBefore(coordinationv1.LeaseSpec{}, "web", boot))
}
