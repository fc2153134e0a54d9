project_name: Export
statuses: ["To Do", "Done", "Shipped"]
task_prefix: ex
