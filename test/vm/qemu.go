//go:build e2e && vm

package vm

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/test/e2e/harness"
)

// runQEMU starts the emulator. The tap link and the disk's changes end with it.
func (m *Machine) runQEMU(t *testing.T, system System, hostname, share, console string) {
	image := harness.Root(".cache/vm/" + string(system))
	require.DirExists(t, image, "run 'make vm-image'")
	serial, theirSerial := socketPair(t)
	defer theirSerial.Close()
	monitor, theirMonitor := socketPair(t)
	defer theirMonitor.Close()

	cmd := exec.Command("qemu-system-x86_64", "-nodefaults", "-display", "none",
		// The default CPU model is less than half as fast.
		"-accel", "tcg,thread=multi", "-machine", "q35", "-cpu", "Nehalem", "-smp", "2", "-m", "4096",
		"-kernel", "vmlinuz", "-initrd", "initrd.img",
		"-append", "root=/dev/vda rw console=ttyS0 quiet systemd.show_status=1 net.ifnames=0 mitigations=off cryptomgr.notests systemd.hostname="+hostname,
		"-drive", "if=virtio,format=raw,snapshot=on,file=root.img",
		"-drive", "if=virtio,format=raw,readonly=on,file="+strings.ReplaceAll(share, ",", ",,"),
		"-device", "virtio-rng-pci",
		"-netdev", "tap,id=net,script=no,downscript=no,ifname="+m.tap, "-device", "virtio-net-pci,netdev=net,romfile=",
		"-serial", "file:"+console,
		"-chardev", "socket,id=test,fd=3", "-device", "virtio-serial-pci", "-device", "virtserialport,chardev=test,name=test",
		"-chardev", "socket,id=monitor,fd=4", "-mon", "chardev=monitor")
	cmd.Dir, cmd.Stderr, cmd.ExtraFiles = image, t.Output(), []*os.File{theirSerial, theirMonitor}

	m.port, m.monitor = openPort(serial), monitor
	harness.StartChild(t, cmd)
}

// makeShare returns a disk image with the files, and with the program that runs commands.
func makeShare(t *testing.T, dir string, files []string) string {
	content, disk := filepath.Join(dir, "share"), filepath.Join(dir, "share.img")
	require.NoError(t, os.Mkdir(content, 0o755))
	files = append([]string{harness.Root(".cache/vm/guest")}, files...)
	harness.Command{Args: append([]string{"cp", "--dereference", "--target-directory", content}, files...)}.Run(t)

	size := int64(64 << 20)
	for _, file := range files {
		info, err := os.Stat(file)
		require.NoError(t, err)
		size += info.Size() * 11 / 10
	}
	harness.Command{Args: []string{"mkfs.ext4", "-q", "-O", "^has_journal", "-d", content, disk, fmt.Sprint(size>>20, "M")}}.Run(t)
	require.NoError(t, os.RemoveAll(content))
	return disk
}

// socketPair returns our end non-blocking, so that closing it interrupts a read.
func socketPair(t *testing.T) (ours, theirs *os.File) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	require.NoError(t, err)
	ours, theirs = os.NewFile(uintptr(fds[0]), "vm"), os.NewFile(uintptr(fds[1]), "vm")
	t.Cleanup(func() { _ = ours.Close() })
	return ours, theirs
}
