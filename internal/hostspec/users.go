package hostspec

// Users are the numbers of the users, and of their groups, that a control plane runs as.
// None has an account.
type Users struct{ APIServer, ControllerManager, Scheduler, Etcd int }

var (
	// CurrentUsers are below 65536, because the kubelet may give any higher number to a pod
	// with a user namespace. Of the lower ones, accounts end at 60000, systemd's dynamic users
	// at 65519, and common images use 65532 and up.
	CurrentUsers = Users{65521, 65522, 65523, 65524}
	// LegacyUsers are those of Thole's first release.
	LegacyUsers = Users{70001, 70002, 70003, 70004}
)

// All returns the four numbers, always in the same order.
func (u Users) All() []int { return []int{u.APIServer, u.ControllerManager, u.Scheduler, u.Etcd} }

// IsEtcdUser reports whether some release of Thole runs etcd as a user.
func IsEtcdUser(uid int) bool { return uid == CurrentUsers.Etcd || uid == LegacyUsers.Etcd }
