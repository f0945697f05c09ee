//! Two processes under Open MPI's `mpirun`.

use std::process::{Command, Stdio};

use super::{
    TINY_MODEL_OPTIONS, assert_lines_close, extract_result_lines, send_signal, spawn_until_logged, split_arguments,
};
use crate::TestDirectory;

/// Returns an `mpirun` command for two ranks. Each writes its process id to a file before it executes tolka.
fn create_mpirun_command(test_directory: &TestDirectory, options: &str) -> Command {
    let mut command = Command::new("mpirun");
    command.args(split_arguments("-n 2 --oversubscribe --allow-run-as-root --mca btl self,vader sh -c"));
    command.args(["echo $$ > pid$OMPI_COMM_WORLD_RANK; exec \"$0\" \"$@\"", env!("CARGO_BIN_EXE_tolka")]);
    command.args(split_arguments(&format!(
        "marian train {TINY_MODEL_OPTIONS} -t en de --disp-freq 1 --threads 1 {options}"
    )));
    command.current_dir(test_directory.path("")).stdin(Stdio::null()).stderr(Stdio::piped());
    command
}

#[test]
fn two_ranks_match_one_process() {
    let test_directory = TestDirectory::for_training();
    // Some pools end in a batch of one sentence, which leaves the second rank idle.
    let options = "--mini-batch-words 47 --valid-sets en de --valid-freq 5 --optimizer-delay 2 -o sgd";
    let single_process_log = test_directory
        .run_marian_train(&format!("{TINY_MODEL_OPTIONS} -t en de --disp-freq 1 -m single.npz --after 20u {options}"));
    let run = |updates| {
        let output = create_mpirun_command(&test_directory, &format!("--after {updates} {options}")).output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{log}");
        log
    };
    assert_lines_close(&extract_result_lines(&(run(10) + &run(20))), &extract_result_lines(&single_process_log), 2e-4);
}

#[test]
fn killed_rank_fails_job_and_sigterm_saves_checkpoint() {
    let test_directory = TestDirectory::for_training();
    for (name, saves) in [("KILL", false), ("TERM", true)] {
        let job = spawn_until_logged(create_mpirun_command(&test_directory, ""), "Up. 3 ");
        send_signal(name, test_directory.read_text("pid1").trim().parse().unwrap());
        assert!(!job.wait_with_output().unwrap().status.success());
        assert_eq!(test_directory.path("model.npz").exists(), saves);
    }
}
