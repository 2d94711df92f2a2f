package agent

import (
	"fmt"
	"os"

	"github.com/go-logr/logr"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/klog/v2"

	"github.com/tholepin/thole/internal/host/logfile"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/resources"
)

// newLogger logs to the agent's file and, unless fileOnly, to standard error.
func newLogger(level zap.AtomicLevel, fileOnly bool) (*zap.Logger, error) {
	file, err := logfile.Append(paths.ServiceLog(resources.AgentService))
	if err != nil {
		return nil, fmt.Errorf("open the agent's log: %w", err)
	}
	outputs := []zapcore.WriteSyncer{boundedLog{file}}
	if !fileOnly {
		outputs = append(outputs, os.Stderr)
	}
	// Discard client-go's log: the same failures come back as errors, and are reported from there.
	klog.SetLogger(logr.Discard())

	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(zapcore.NewMultiWriteSyncer(outputs...)), level)), nil
}

type boundedLog struct{ *os.File }

func (l boundedLog) Write(line []byte) (int, error) {
	_ = logfile.Trim(l.Name()) // A failure of the log itself cannot be logged.
	return l.File.Write(line)
}
