//! Snapshot tests of the compiler's diagnostics for invalid uses of the attribute. The snapshots
//! match the stable compiler that CI uses. Run with `TRYBUILD=overwrite` to regenerate them.

#[test]
fn each_invalid_use_reports_one_error_at_its_span() {
    trybuild::TestCases::new().compile_fail("suites/attribute/ui/*.rs");
}
