//! Registers tolka's fork handlers with `os.register_at_fork`.

use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use tolka::fork;

pub fn register_hooks(py: Python<'_>) -> PyResult<()> {
    // Windows has no fork.
    let Some(register) = py.import("os")?.getattr_opt("register_at_fork")? else { return Ok(()) };
    let hooks = [
        ("before", wrap_pyfunction!(before, py)?),
        ("after_in_parent", wrap_pyfunction!(after_in_parent, py)?),
        ("after_in_child", wrap_pyfunction!(after_in_child, py)?),
    ];
    register.call((), Some(&hooks.into_py_dict(py)?)).map(drop)
}

#[pyfunction]
fn before(py: Python<'_>) {
    py.detach(fork::prepare_fork);
}

#[pyfunction]
fn after_in_parent() {
    fork::resume_parent();
}

#[pyfunction]
fn after_in_child() {
    fork::reset_child();
}
