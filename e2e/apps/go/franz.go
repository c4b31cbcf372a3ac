package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

type franzClient struct {
	brokers       []string
	serverAssigns bool
}

func (f franzClient) options(more ...kgo.Opt) []kgo.Opt {
	logger := kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, nil))
	if secret := os.Getenv("SECRET"); secret != "" {
		key := func(name string) []byte { return must(os.ReadFile(secret + "/" + name)) }
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(key("ca.crt"))
		login := scram.Auth{User: string(key("username")), Pass: string(key("password"))}
		more = append(more, kgo.DialTLSConfig(&tls.Config{RootCAs: roots}), kgo.SASL(login.AsSha256Mechanism()))
	}
	return append(more, kgo.SeedBrokers(f.brokers...), logger)
}

func (f franzClient) groupOptions(topic, group string, more ...kgo.Opt) []kgo.Opt {
	more = append(more, kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if f.serverAssigns {
		more = append(more, kgo.ServerSideBalancer())
	}
	return f.options(more...)
}

func (f franzClient) produce(topic string, records []record) {
	client := must(kgo.NewClient(f.options()...))
	defer client.Close()
	f.send(client, topic, records)
}

func (f franzClient) transact(topic string, records []record, commit bool) {
	client := must(kgo.NewClient(f.options(kgo.TransactionalID(topic))...))
	defer client.Close()
	check(client.BeginTransaction())
	f.send(client, topic, records)
	check(client.EndTransaction(context.Background(), kgo.TransactionEndTry(commit)))
}

func (franzClient) send(client *kgo.Client, topic string, records []record) {
	var messages []*kgo.Record
	for _, r := range records {
		messages = append(messages, &kgo.Record{Topic: topic, Key: []byte(r.key), Value: []byte(r.value)})
	}
	check(client.ProduceSync(context.Background(), messages...).FirstErr())
}

func (f franzClient) consume(topic, group string, count int) {
	client := must(kgo.NewClient(f.groupOptions(topic, group)...))
	defer client.Close()
	for count > 0 {
		fetches := client.PollFetches(context.Background())
		check(fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { output(r.Key, r.Value) })
		count -= fetches.NumRecords()
	}
	check(client.CommitUncommittedOffsets(context.Background()))
}

func (f franzClient) copy(topic, group string, count int, target string) {
	session := must(kgo.NewGroupTransactSession(f.groupOptions(topic, group, kgo.TransactionalID(target))...))
	defer session.Close()
	for count > 0 {
		fetches := session.PollFetches(context.Background())
		check(fetches.Err())
		var records []record
		fetches.EachRecord(func(r *kgo.Record) { records = append(records, record{string(r.Key), string(r.Value)}) })
		check(session.Begin())
		f.send(session.Client(), target, records)
		if !must(session.End(context.Background(), kgo.TryCommit)) {
			log.Panic("the transaction was aborted")
		}
		count -= len(records)
	}
}
