//! Tests the examples at the end of each `--help`.

use clap::{CommandFactory, Parser};

use crate::Command;

/// The arguments of `tolka` in each example of `help`, without the pipes and redirections around them.
pub fn parse_example_arguments(help: &str) -> Vec<Vec<String>> {
    let (_, examples) = help.rsplit_once("Example").unwrap_or_else(|| panic!("there is no example in {help}"));
    let parse_line = |line: &str| {
        let arguments = line.split_whitespace().skip_while(|&word| word != "tolka").skip(1);
        arguments.take_while(|word| !["|", "<", ">"].contains(word)).map(String::from).collect()
    };
    let command_lines: Vec<_> = examples.lines().skip(1).map(parse_line).collect();
    assert!(!command_lines.is_empty(), "{help}");
    command_lines
}

#[test]
fn each_command_has_examples_that_parse() {
    let root = Command::command();
    for command in root.get_subcommands().chain([&root]) {
        for example in parse_example_arguments(&command.clone().render_long_help().to_string()) {
            assert!([&example[0], "tolka"].contains(&command.get_name()), "{example:?}");
            if let Err(error) = Command::try_parse_from([&["tolka".into()], &example[..]].concat()) {
                panic!("{example:?}: {error}");
            }
        }
    }
}
