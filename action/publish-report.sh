#!/usr/bin/env bash
# The step of action.yml. The report is never printed, because the runner executes workflow commands in the log.
set -euo pipefail

if [[ ! -f $REPORT || ! -s $REPORT ]]; then
    printf '::error::report=%q is missing or empty. Write it with pytest --tokvcr-report=FILE.md.\n' "$REPORT"
    exit 1
fi
{ cat <"$REPORT" && echo; } >>"$GITHUB_STEP_SUMMARY"
if [[ -z $PULL_REQUEST ]]; then
    exit 0
fi

work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT

# Writes the response to a file. Exits the script if the request fails.
call_api() {
    if gh api "$@" >"$work_directory/response" 2>"$work_directory/error"; then
        return
    fi
    if grep -q 'Resource not accessible' "$work_directory/error"; then
        echo "::notice::The token cannot comment, so the report is only in the job summary." \
            "A fork's token is read-only; any other needs the permission pull-requests: write."
        exit 0
    fi
    cat "$work_directory/error" >&2
    exit 1
}

issues_url=$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/issues
marker=$(jq -nr '"<!-- tokvcr-report \(env.COMMENT_ID | @uri) -->"')
jq -Rs --arg marker "$marker" '{body: "\($marker)\n\(.)"}' <"$REPORT" >"$work_directory/request"

call_api --paginate "$issues_url/$PULL_REQUEST/comments?per_page=100"
# Anyone can copy the marker, and a report can contain one, so the author and the position must match too.
existing_id=$(jq -nr --arg marker "$marker" '
    first(inputs[] | select(.user.login == env.AUTHOR and (.body | startswith($marker))) | .id)
' <"$work_directory/response")

if [[ -n $existing_id ]]; then
    call_api --method PATCH "$issues_url/comments/$existing_id" --input "$work_directory/request"
else
    call_api --method POST "$issues_url/$PULL_REQUEST/comments" --input "$work_directory/request"
fi
