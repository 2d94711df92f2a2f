//go:build !linux

package cli

import "context"

func runtimePrograms(context.Context) ([]programInfo, []string) { return nil, nil }
