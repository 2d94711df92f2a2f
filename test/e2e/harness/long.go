//go:build e2e && long

package harness

// Long is set under the build tag long, and adds the slow subtests to the suites that "make test" runs.
const Long = true
