// Package projecttest holds the tests of the project as a whole: who may import
// whom, that the manual's Go compiles, and that the API keeps its promises.
package projecttest
