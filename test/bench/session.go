//go:build e2e && long && linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"time"
)

// session is the scenarios that share one cluster and have yet to run.
type session struct {
	system  string
	todo    []string
	results *results
}

func (s *session) needs(scenario string) bool { return slices.Contains(s.todo, scenario) }

// figure is one measured value.
type figure struct {
	name, unit string
	value      float64
}

func seconds(name string, d time.Duration) figure { return figure{name, "s", d.Seconds()} }

func milliseconds(name string, d time.Duration) figure { return figure{name, "ms", 1000 * d.Seconds()} }

// finish records a scenario's figures, unless it ran only for the sake of a later one.
func (s *session) finish(scenario string, figures ...figure) error {
	if !s.needs(scenario) {
		return nil
	}
	s.todo = slices.DeleteFunc(s.todo, func(name string) bool { return name == scenario })
	for _, f := range figures {
		s.results.add(s.system, f)
		if f.name == scenario {
			log.Printf("%s: %s %s %s", s.system, f.name, number(f.value), f.unit)
		}
	}
	return s.results.save()
}

// step is a scenario that starts from a cluster that is up.
type step struct {
	scenario string
	measure  func(context.Context, *cluster) ([]figure, error)
}

func (s *session) run(ctx context.Context, c *cluster, step step) error {
	if !s.needs(step.scenario) {
		return nil
	}
	figures, err := step.measure(ctx, c)
	if err != nil {
		return fmt.Errorf("%s: %w", step.scenario, err)
	}
	return s.finish(step.scenario, figures...)
}

// attempt runs a session. If that fails it records why, and tries what is left once more.
func (b *bench) attempt(ctx context.Context, system string, scenarios []string, run func(context.Context, *session) error) error {
	s := &session{system: system, todo: scenarios, results: b.results}
	for try := 1; len(s.todo) > 0 && ctx.Err() == nil; try++ {
		what := system + ": " + strings.Join(s.todo, ", ")
		log.Print(what)
		stolen := watchSteal()
		err := run(ctx, s)
		if err == nil {
			b.results.add(system, stolen())
			return b.results.save()
		}
		if ctx.Err() != nil {
			break
		}
		err = fmt.Errorf("%s: %w", what, err)
		log.Print("FAILED ", err)
		b.results.Failures = append(b.results.Failures, err.Error())
		if saveErr := b.results.save(); saveErr != nil || try == 2 {
			return errors.Join(err, saveErr)
		}
	}
	return nil
}
