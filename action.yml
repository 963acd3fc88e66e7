name: tokvcr report
description: Add a tokvcr Markdown report to the job summary, and to one pull request comment that later runs update.
inputs:
  report:
    description: The path of the Markdown report, as passed to --tokvcr-report.
    default: tokens.md
  comment-id:
    description: Identifies the comment. Give each report of one job, and each job of a matrix, its own.
    default: ${{ github.workflow }}/${{ github.job }}
  token:
    description: "A token with the permission pull-requests: write. With a read-only token, no comment is posted."
    default: ${{ github.token }}
  author:
    description: The login that the token comments as. A comment by anyone else is never edited.
    default: github-actions[bot]
runs:
  using: composite
  steps:
    - shell: bash
      # Inputs are passed as variables: an expression inside `run` would be evaluated as shell code.
      env:
        REPORT: ${{ inputs.report }}
        COMMENT_ID: ${{ inputs.comment-id }}
        AUTHOR: ${{ inputs.author }}
        PULL_REQUEST: ${{ github.event.pull_request.number }}
        GH_TOKEN: ${{ inputs.token }}
        GH_ENTERPRISE_TOKEN: ${{ inputs.token }}
      run: bash "$GITHUB_ACTION_PATH/action/publish-report.sh"
