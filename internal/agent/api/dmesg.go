package api

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/resources"
)

// recordBuffer fits the longest record, because the kernel refuses to return part of one.
const recordBuffer = 16 << 10

var (
	facilities = strings.Fields("kern user mail daemon auth syslog lpr news uucp cron authpriv ftp 12 13 14 15 local0 local1 local2 local3 local4 local5 local6 local7")
	priorities = strings.Fields("emerg alert crit err warning notice info debug")
	// kernelRecord matches a record of /dev/kmsg: facility and priority, sequence number,
	// microseconds since boot, and text.
	kernelRecord = regexp.MustCompile(`^(\d+),\d+,(\d+),[^;]*;(.*)`)
)

func (m machineService) Dmesg(request *machine.DmesgRequest, stream machine.MachineService_DmesgServer) error {
	if !isAdmin(stream.Context()) {
		if resources.HostFacts.Get(m.view).SharedKernel {
			return status.Errorf(codes.PermissionDenied, "not authorized: the kernel log is that of the machine under this node, and is for %s only", role.Admin)
		}
		if restricted, _ := os.ReadFile("/proc/sys/kernel/dmesg_restrict"); string(restricted) != "0\n" {
			return status.Errorf(codes.PermissionDenied, "not authorized: this host sets kernel.dmesg_restrict, so its kernel log is for %s only", role.Admin)
		}
	}
	var uptime unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &uptime); err != nil {
		return status.Errorf(codes.Internal, "read the clock: %v", err)
	}
	return readKernelLog(stream.Context(), "/dev/kmsg", request, time.Now().Add(-time.Duration(uptime.Nano())), dataWriter(stream.Send))
}

// readKernelLog writes the kernel's log in Talos's format, with one write for each record.
func readKernelLog(ctx context.Context, device string, request *machine.DmesgRequest, booted time.Time, out io.Writer) error {
	file, err := os.OpenFile(device, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return fileError(err)
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	if request.GetTail() {
		if _, err := file.Seek(0, io.SeekEnd); err != nil {
			return err
		}
	}
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}

	for lines := bufio.NewReaderSize(kernelLog{raw: raw, follow: request.GetFollow()}, recordBuffer); ; {
		line, err := lines.ReadString('\n')
		if errors.Is(err, io.EOF) || ctx.Err() != nil {
			return nil
		} else if err != nil {
			return fmt.Errorf("read %s: %w", device, err)
		}
		// Lines that do not match are a record's key=value metadata.
		if match := kernelRecord.FindStringSubmatch(line); match != nil {
			if _, err := io.WriteString(out, formatRecord(match[1], match[2], match[3], booted)); err != nil {
				return err
			}
		}
	}
}

func formatRecord(class, microseconds, text string, booted time.Time) string {
	number, _ := strconv.ParseUint(class, 10, 16)
	since, _ := strconv.ParseInt(microseconds, 10, 64)
	facility := strconv.FormatUint(number>>3, 10)
	if int(number>>3) < len(facilities) {
		facility = facilities[number>>3]
	}
	return fmt.Sprintf("%s: %7s: [%s]: %s\n", facility, priorities[number&7], booted.Add(time.Duration(since)*time.Microsecond).UTC().Format(time.RFC3339Nano), text)
}

// kernelLog reads /dev/kmsg. After the last record it returns io.EOF or, with follow, blocks.
type kernelLog struct {
	raw    syscall.RawConn
	follow bool
}

func (k kernelLog) Read(buffer []byte) (n int, err error) {
	if err := k.raw.Read(func(fd uintptr) (done bool) {
		for {
			// EPIPE means that records were overwritten; the next read returns the oldest one left.
			if n, err = unix.Read(int(fd), buffer); !errors.Is(err, unix.EPIPE) && !errors.Is(err, unix.EINTR) {
				return !k.follow || !errors.Is(err, unix.EAGAIN)
			}
		}
	}); err != nil {
		return 0, err
	}
	if n == 0 || errors.Is(err, unix.EAGAIN) {
		return 0, io.EOF
	}
	return max(n, 0), err
}
