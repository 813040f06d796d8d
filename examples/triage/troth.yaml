secrets:
  GITHUB: { env: GH_TOKEN }
capabilities:
  issues.unlabelled:
    class: read
    args: { repo: string }
    command: [gh, issue, list, "--repo=${{ repo }}", --search=no:label, --limit=30, "--json=number,title,body"]
    env: { GH_TOKEN: "${{ secrets.GITHUB }}" }
  issues.search:
    class: read
    description: Finds issues by words, to spot duplicates.
    args: { repo: string, words: string }
    command: [gh, issue, list, "--repo=${{ repo }}", "--search=${{ words }}", --state=all, "--json=number,title,state"]
    env: { GH_TOKEN: "${{ secrets.GITHUB }}" }
  issues.label:
    class: write
    idempotent: true
    args: { repo: string, number: integer, label: string }
    command: [gh, issue, edit, "${{ number }}", "--repo=${{ repo }}", "--add-label=${{ label }}"]
    env: { GH_TOKEN: "${{ secrets.GITHUB }}" }
