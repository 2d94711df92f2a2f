//go:build e2e && !long

package harness

// Long is not set here, so "make test" leaves the slow subtests to "make test-long".
const Long = false
